"""Verifying an exported model: against its own float64 step, as an estimator is, and then against the simulator."""

from dataclasses import replace
from functools import partial

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.building.export.plant.lowering import GIVEN, RUNNING
from estigen.building.export.plant.nominal import Runs
from estigen.building.export.plant.ports import outputs_of
from estigen.building.export.plant.stepping import ALLOWED, FixedStep, departure
from estigen.building.verification import Check, Verdict, verify
from estigen.codegen.program import NOT_FINITE, Program
from estigen.data.recordings import edges_of, wrapped
from estigen.hil.errors import RunnerError
from estigen.hil.host import HostRunner
from estigen.hil.onnx import OnnxRunner
from estigen.hil.runner import Runner
from estigen.model.field_integrator import Dynamics
from estigen.model.frames import Frame
from estigen.search.estimator import Run


def verified(runs: Runs, fixed_step: FixedStep, program: Program, files: dict[str, bytes]) -> tuple[Verdict, float]:
    """The verdict, and the departure of the C from the simulator."""
    dynamics = Dynamics(runs.lines)
    usual = runs.usual
    inputs = usual.known_truth.inputs
    truth = _outputs(runs, dynamics, usual.known_truth.states.T, runs.given(inputs))
    reference = partial(_reference, runs, dynamics, fixed_step)
    verdict = verify(program, files, reference, replace(usual, sensors=inputs, targets=truth, truth=None))
    checks, departures = list(verdict.checks), []
    for kind in (HostRunner, OnnxRunner):
        try:
            with kind(program, files) as runner:
                departures.append(_departure(runs, runner))
                checks += [_follows(runs, runner, departures[-1]), _stays_in_range(runs, runner)]
        except RunnerError as error:
            checks.append(Check(kind.label, "follows the simulator", False, str(error)))
    return Verdict(tuple(checks)), departures[0] if departures else np.inf


def _outputs(runs: Runs, dynamics: Dynamics, states: Floats, given: Floats) -> Floats:
    values = dynamics.by_symbol(given) | {symbol: states[rows] for symbol, rows in runs.lines.state_rows.items()}
    frame, columns = Frame(runs.lines, dynamics.numbers(given), values.__getitem__), []
    for output in outputs_of(runs):
        value = np.vstack([frame.output(expression, output.shape) for expression in output.expressions])
        columns.append(wrapped(value, *output.wrap) if output.wrap else value)
    return np.vstack(columns).T


def _reference(
    runs: Runs, dynamics: Dynamics, fixed_step: FixedStep, inputs: Floats, edges: Ints, state: Floats | None = None
) -> Run:
    lengths = np.diff(edges)
    state = np.zeros((len(lengths), runs.lines.state_size + 1)) if state is None else state.copy()
    instants = np.empty((len(inputs), runs.lines.state_size))
    with np.errstate(all="ignore"):
        for sample in range(lengths.max()):
            active = np.flatnonzero(lengths > sample)
            phase, given = state[active, -1], runs.given(inputs[edges[active] + sample])
            now = np.where(phase < GIVEN, runs.start[:, None], state[active, :-1].T)
            now = np.where(phase < RUNNING, dynamics.imposed(now, given), now)
            instants[edges[active] + sample] = now.T
            state[active, :-1], state[active, -1] = fixed_step.advance(runs, dynamics, now, given).T, RUNNING
        outputs = _outputs(runs, dynamics, instants.T, runs.given(inputs))
    return Run(outputs, np.where(np.isfinite(outputs).all(axis=1), 0, NOT_FINITE), state)


def _states_from(runs: Runs, runner: Runner, rows: Ints, edges: Ints) -> Floats:
    """The runner's states on these rows of the varied runs, from the simulator's at the start of each stretch."""
    truth = runs.varied.known_truth
    first = np.column_stack([truth.states[rows[edges[:-1]]], np.full(len(edges) - 1, RUNNING)])
    states = runner.run(truth.inputs[rows], edges, first, record_states=True).states
    assert states is not None
    return states[:, :-1].astype(np.float64)


def _departure(runs: Runs, runner: Runner) -> float:
    length, count = runs.windows.shape
    states = _states_from(runs, runner, runs.windows.T.ravel(), edges_of([length] * count))
    with np.errstate(all="ignore"):
        return departure(runs, states.reshape(count, length, -1).swapaxes(0, 1))


def _follows(runs: Runs, runner: Runner, found: float) -> Check:
    length, count = runs.windows.shape
    detail = f"Over {count} stretches of {length - 1} samples it departs by {found:.2g} of a state's spread, RMS."
    remedy = f' The limit is {ALLOWED:g}. Take large offsets out of the states, or set arithmetic = "float64".'
    return Check(runner.label, "follows the simulator", found <= ALLOWED, detail + remedy * (found > ALLOWED))


def _stays_in_range(runs: Runs, runner: Runner) -> Check:
    """An instability too slow to show in a short stretch shows over whole scenarios."""
    edges = runs.varied.edges[:4]
    truth = runs.varied.known_truth.states
    states = _states_from(runs, runner, np.arange(edges[-1]), edges)
    passed = all(np.abs(states[:, rows]).max() <= 3 * np.abs(truth[:, rows]).max() + 1e-6 for rows in runs.lines.groups)
    detail = (
        "Over whole scenarios its states " + ("stay within" if passed else "leave") + " three times the simulator's."
    )
    return Check(runner.label, "stable", passed, detail)
