"""Whether the program is the estimator that the design describes.

The program, evaluated in float64, is compared with a plain version that shares no derivation with it. Both take single
steps from the same states, so that a difference cannot hide among those that feedback piles up. Where the program
spreads work over a cycle of samples, a step is one whole cycle.
"""

from collections.abc import Callable

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.building.verification.checks import Bench, Reference
from estigen.building.verification.verdict import PROGRAM, Check
from estigen.codegen.program import State
from estigen.data.recordings import errors_of

_STOPS = (0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377, 610, 987)
"""The samples of each run that are compared. Most of a filter's special cases are near its start."""
_AGREEMENT, _NOTHING = 1e-9, 1e-45
_REMAINDER = 1e-14
_NUDGES = ((1e-13, 2), (1e-11, 16))
"""Relative disturbances, and how many of each. A step must fail with the first before the second is tried."""
_SPREADS = 30


def check_derivation(bench: Bench, described: Reference) -> Check:
    period = max(state.period or 1 for state in bench.program.states)
    rows, before = _states(bench, period)
    inputs, count = bench.inputs[rows[:, None] + np.arange(period)], len(rows)
    if not count:
        return Check(PROGRAM, "derivation", False, f"No run has the {period} samples of one cycle. Give longer runs.")
    with np.errstate(all="ignore"):
        given, expected = (_step(run, inputs, before) for run in (bench.reference, described))
        apart = np.abs(errors_of(given, expected, bench.wraps))
        size = np.nan_to_num(np.abs(expected), posinf=0.0)
        wrong = ~(apart <= _AGREEMENT * (size + np.median(size, axis=0)) + _NOTHING) & (given != expected)
        # A compensated sum keeps what rounding lost, of which the plain version has nothing.
        wrong &= ~((expected == 0) & (apart <= _REMAINDER * size.max(axis=1, keepdims=True)))
        wrong[:, len(bench.ports) : -1] &= ~_columns(bench, lambda state: state.scratch)
        # A step that overflows in both starts the filter again, and only its status means anything.
        wrong[~np.isfinite(given).all(axis=1) & ~np.isfinite(expected).all(axis=1), :-1] = False
        for nudge, draws in _NUDGES:
            if len(steps := np.flatnonzero(wrong.any(axis=1))):
                nudged = (inputs[steps], before[steps], nudge, draws)
                spread = _spread(bench, described, *nudged) + _spread(bench, bench.reference, *nudged)
                wrong[steps] &= np.isfinite(spread) & ~(apart[steps] <= _SPREADS * spread)
    if not wrong.any():
        return Check(PROGRAM, "derivation", True, f"{count} steps are those of the design's plain version.")
    step, column = np.argwhere(wrong)[0]
    detail = (
        f"{wrong.any(axis=1).sum()} of {count} steps differ. At {bench.where(rows[step])}, "
        f"{[*bench.labels, 'the status'][column]} is {given[step, column]:.12g}, "
        f"and the design's plain version has {expected[step, column]:.12g}."
    )
    return Check(PROGRAM, "derivation", False, detail)


def _columns(bench: Bench, wanted: Callable[[State], bool]) -> Bools:
    return np.array([wanted(state) for state in bench.program.states for _ in range(state.size or 1)])


def _states(bench: Bench, period: int) -> tuple[Ints, Floats]:
    """Rows of the clean and the faulty runs, and the program's state before each."""
    runs, faulty = bench.runs, ~(np.abs(bench.inputs) < 1e20).all(axis=1)
    first_fault = faulty & ~np.roll(faulty, 1)
    rows = np.flatnonzero(
        np.isin(runs.sample_of_row, period * np.array(_STOPS)) | first_fault | np.roll(first_fault, 1)
    )
    rows = np.unique(rows - runs.sample_of_row[rows] % period)
    rows = rows[rows + period <= runs.edges[runs.run_of_row[rows] + 1]]
    state, before = np.zeros((len(runs), len(bench.labels) - len(bench.ports))), dict[int, Floats]()
    pending, reached = [list(rows[runs.run_of_row[rows] == run]) for run in range(len(runs))], runs.edges[:-1].copy()
    while active := [run for run, stops in enumerate(pending) if stops]:
        stops = np.array([pending[run].pop(0) for run in active])
        inputs = np.vstack([bench.inputs[first:stop] for first, stop in zip(reached[active], stops, strict=True)])
        state[active] = bench.reference(inputs, np.cumsum([0, *(stops - reached[active])]), state[active]).state
        reached[active] = stops
        before |= zip(stops.tolist(), state[active], strict=True)
    states = np.reshape([before[row] for row in rows.tolist()], (len(rows), state.shape[1]))
    in_phase = ~states[:, _columns(bench, lambda state: state.period > 0)].any(axis=1)
    return rows[in_phase], states[in_phase]


def _step(run: Reference, inputs: Floats, state: Floats) -> Floats:
    """`inputs` is (steps, samples, columns)."""
    edges = np.arange(len(inputs) + 1) * inputs.shape[1]
    result = run(inputs.reshape(edges[-1], inputs.shape[2]), edges, state)
    return np.column_stack([result.estimates[edges[1:] - 1], result.state, result.status[edges[1:] - 1]])


def _spread(bench: Bench, run: Reference, inputs: Floats, state: Floats, nudge: float, draws: int) -> Floats:
    """How far rounding can move a step's results: a dense covariance loses digits, and a threshold may be near."""
    rng, real = np.random.default_rng(0), _columns(bench, lambda state: state.kind == "real")
    inputs, state = np.repeat(inputs, draws + 1, axis=0), np.repeat(state, draws + 1, axis=0)
    nudges = nudge * (np.arange(len(state))[:, None] % (draws + 1) > 0)
    inputs = inputs * (1 + nudges[..., None] * rng.normal(size=inputs.shape))
    state = state * (1 + nudges * real * rng.normal(size=state.shape))
    results = _step(run, inputs, state).reshape(len(state) // (draws + 1), draws + 1, -1)
    return np.asarray(np.ptp(results, axis=1))
