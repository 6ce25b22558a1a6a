"""The ranges of a fixed-point build, measured by running the floating-point program on the training inputs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.codegen import interpreter
from estigen.codegen.c.files import c_files
from estigen.codegen.fixed_point.conversion import to_fixed
from estigen.codegen.fixed_point.ranges import Scalars, element_names
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Program, spans
from estigen.hil.host import HostRunner
from estigen.hil.interpreted import InterpretedRunner

_MARGINS = (1.0, 0.5, 0.25, 0.1)
"""How many spans beyond its training range a value saturates. Inputs and states always get the first."""

_NEGLIGIBLE = 1e-5
"""Rounding below this share of an output's range is no reason for a narrower margin."""

_ROWS_AT_ONCE = 8192
_PROBED_PER_PIECE = 64


@dataclass(frozen=True)
class _Piece:
    """Rows with the state before each. A `valid` one has a status of zero."""

    inputs: Floats
    states: Floats
    valid: Bools


def measure_ranges(program: Program, inputs: Floats, edges: Ints) -> dict[str, list[float]]:
    """The ranges for `to_fixed`, with the widest margin that costs no accuracy."""
    scalars = Scalars.of(program)
    keys = {"input": element_names("input", program.inputs), "state": element_names("state", program.states)}
    measured, feeding_state = scalars.measured(), scalars.feeding_state()
    seen: dict[str, list[float]] = {key: [] for key in (*keys["input"], *keys["state"], *measured.values())}
    starting: dict[str, list[float]] = {key: [] for key in measured.values()}
    probes = []
    for piece in _pieces(program, inputs, edges):
        for names, columns in ((keys["input"], piece.inputs.T), (keys["state"], piece.states.T)):
            for name, column in zip(names, columns, strict=True):
                seen[name] += _ends(column)
        values = interpreter.node_values(scalars.step, program, piece.inputs, piece.states)
        for index, name in measured.items():
            # What only the outputs need may saturate during warm-up, whose transients would take most of its bits.
            column = np.broadcast_to(values[index][0], piece.valid.shape)
            seen[name] += _ends(column if index in feeding_state else column[piece.valid])
            starting[name] += _ends(column)
        rows = np.flatnonzero(piece.valid | ~piece.valid.any())
        probes.append(np.hstack([piece.inputs, piece.states])[rows[:: -(-len(rows) // _PROBED_PER_PIECE)]])
    for port, span in zip(program.inputs, spans(program.inputs), strict=True):
        # An angle's envelope is its whole turn, of which training may have seen a part.
        seen[keys["input"][span.start]] += port.range if port.range and port.wraps else []
    for kind, column, number in scalars.thresholds():
        seen[keys[kind][column]] += [number] * (kind == "state")
    candidates = [
        {
            key: _widened(ends or starting.get(key, []), margin if key in starting else _MARGINS[0])
            for key, ends in seen.items()
        }
        for margin in _MARGINS[: None if measured else 1]
    ]
    return _widest_that_is_precise(program, candidates, np.vstack(probes))


def _pieces(program: Program, inputs: Floats, edges: Ints) -> Iterator[_Piece]:
    with HostRunner(program, c_files(optimise(program))) as runner:
        carried = np.zeros(runner.state_width)
        for first in range(0, len(inputs), _ROWS_AT_ONCE):
            rows = inputs[first : first + _ROWS_AT_ONCE]
            limits = np.unique(np.clip(edges - first, 0, len(rows)))
            state = np.zeros((len(limits) - 1, runner.state_width))
            state[0] = 0.0 if first in edges else carried
            trace = runner.run(rows, limits, state, record_states=True)
            assert trace.states is not None
            carried = trace.state[-1]
            yield _Piece(rows, trace.states, trace.status == 0)


def _ends(values: Floats) -> list[float]:
    finite = values[np.isfinite(values)]
    return [float(finite.min()), float(finite.max())] if len(finite) else []


def _widened(values: list[float], margin: float) -> list[float]:
    low, high = min(values, default=0.0), max(values, default=0.0)
    span = max(high - low, 1e-3 * abs(high)) or 1.0
    return [float(f"{end:.6g}") for end in (low - margin * span, high + margin * span)]


def _widest_that_is_precise(
    program: Program, candidates: list[dict[str, list[float]]], probe: Floats
) -> dict[str, list[float]]:
    exact = InterpretedRunner(program)
    inputs, states = np.split(probe, [exact.input_width], axis=1)
    edges = np.arange(len(probe) + 1)
    expected = exact.run(inputs, edges, states).outputs.astype(np.float64)
    errors = []
    for ranges in candidates:
        given = InterpretedRunner(to_fixed(program, ranges)).run(inputs, edges, states).outputs
        errors.append(np.max(np.percentile(np.abs(given - expected), 80, axis=0) / (np.ptp(expected, axis=0) + 1e-300)))
        if errors[-1] <= _NEGLIGIBLE:
            return ranges
    return next(ranges for ranges, error in zip(candidates, errors, strict=True) if error <= 2 * min(errors))
