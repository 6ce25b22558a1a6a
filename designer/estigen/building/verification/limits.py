"""Steps from far outside the usual, where the limits and thresholds act that no real run comes near.

The reference promises nothing for a state that cannot arise, so these are compared with the program's interpreter.
They show an edit of the code, and not a mistake in the program.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from estigen.arrays import Floats
from estigen.building.verification.rounding import rounding_bounds
from estigen.codegen import interpreter
from estigen.codegen.passes.optimiser import optimise
from estigen.codegen.program import Program, spans
from estigen.hil.runner import Runner

_FARTHEST = 300
"""Values move by up to this many times their usual range."""

_HAIR = 1e-5


def check_limits(
    runner: Runner, inputs: Floats, states: Floats, labels: Sequence[str], optional_status: int = 0
) -> tuple[bool, str]:
    """Whether the runner follows the program when these rows are pushed outwards. `labels` name outputs and states."""
    program = runner.program
    inputs, states = _pushed(program, inputs, states)
    inputs, states = inputs.astype(runner.dtype), states.astype(runner.dtype)
    trace = runner.run(inputs, np.arange(len(inputs) + 1), states)
    model = interpreter.step(optimise(program, runner.unroll), inputs, states)
    given, expected = (np.column_stack([step.outputs, step.state, step.status]) for step in (trace, model))
    wrong = (given != expected) & ~(np.isnan(given) & np.isnan(expected))
    if len(rows := np.flatnonzero(wrong.any(axis=1))):
        bounds = rounding_bounds(program, inputs[rows], states[rows], runner.unroll)
        tolerance = 2 * np.hstack([bounds.outputs, bounds.state])
        wrong[rows, :-1] &= ~(np.abs(given - expected)[rows, :-1] <= tolerance) & np.isfinite(tolerance)
        wrong[rows, -1] = (trace.status ^ model.status)[rows] & ~(
            bounds.doubtful_status | (model.status[rows] & optional_status)
        ) != 0
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        return False, (
            f"{wrong.any(axis=1).sum()} of {len(inputs)} steps at or beyond the limits differ. In the first, "
            f"{[*labels, 'the status'][column]} is {given[row, column]:.9g} "
            f"and the design has {expected[row, column]:.9g}."
        )
    return True, f"{len(inputs)} steps at or beyond the limits are the design's."


def _pushed(program: Program, inputs: Floats, states: Floats) -> tuple[Floats, Floats]:
    """The rows with one value or several moved, and some with an input a hair from an end of its range."""
    rng = np.random.default_rng(0)
    rows = np.nan_to_num(np.hstack([inputs, states]), posinf=0.0, neginf=0.0)
    movable = np.ones(rows.shape[1], dtype=bool)
    # The bound through a loop is an estimate, which holds only for states in which the loop is stable.
    movable[inputs.shape[1] :] = len(optimise(program).step.scopes) == 1
    for state, span in zip(program.states, spans(program.states), strict=True):
        movable[inputs.shape[1] :][span] &= state.kind == "real"
    located = list(zip(program.inputs, spans(program.inputs), strict=True))
    for port, span in located:
        movable[span] = not port.flag
    moved = rng.random(rows.shape) < rng.choice([1 / rows.shape[1], 0.5], (len(rows), 1))
    moves = np.ptp(rows, axis=0) * rng.choice([-1, 1], rows.shape) * _FARTHEST ** rng.uniform(-0.5, 1, rows.shape)
    pushed = rows + moves * (moved & movable)
    edges = [
        (span.start, end + side * _HAIR * (port.range[1] - port.range[0]))
        for port, span in located
        if port.range is not None
        for end in port.range
        for side in (-1, 1)
    ]
    for row, (column, value) in zip(rng.permutation(len(rows))[: len(rows) // 8], cycle(edges)):
        pushed[row], pushed[row, column] = rows[row], value
    return pushed[:, : inputs.shape[1]], pushed[:, inputs.shape[1] :]
