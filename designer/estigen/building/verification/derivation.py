"""Whether the program is the estimator that the design describes.

The program, evaluated in float64, is compared with a plain version that shares no derivation with it. Both take single
steps from the same states, so that a difference cannot hide among those that feedback piles up.
"""

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.building.verification.checks import Bench, Reference
from estigen.building.verification.verdict import PROGRAM, Check
from estigen.codegen.program import spans
from estigen.data.recordings import errors_of

_STOPS = (0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377, 610, 987)
"""The samples of each run that are compared. Most of a filter's special cases are near its start."""
_AGREEMENT, _NOTHING = 1e-9, 1e-45
_REMAINDER = 1e-14
_NUDGES = ((1e-13, 2), (1e-11, 16))
"""Relative disturbances, and how many of each. A step must fail with the first before the second is tried."""
_SPREADS = 30


def check_derivation(bench: Bench, described: Reference) -> Check:
    rows, before = _states(bench)
    inputs, count = bench.inputs[rows], len(rows)
    with np.errstate(all="ignore"):
        given, expected = (_step(run, inputs, before) for run in (bench.reference, described))
        apart = np.abs(errors_of(given, expected, bench.wraps))
        size = np.nan_to_num(np.abs(expected), posinf=0.0)
        wrong = ~(apart <= _AGREEMENT * (size + np.median(size, axis=0)) + _NOTHING) & (given != expected)
        # A compensated sum keeps what rounding lost, of which the plain version has nothing.
        wrong &= ~((expected == 0) & (apart <= _REMAINDER * size.max(axis=1, keepdims=True)))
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


def _states(bench: Bench) -> tuple[Ints, Floats]:
    """Rows of the clean and the faulty runs, and the program's state before each."""
    runs, faulty = bench.runs, ~(np.abs(bench.inputs) < 1e20).all(axis=1)
    first_fault = faulty & ~np.roll(faulty, 1)
    rows = np.flatnonzero(np.isin(runs.sample_of_row, _STOPS) | first_fault | np.roll(first_fault, 1))
    state, before = np.zeros((len(runs), len(bench.labels) - len(bench.ports))), dict[int, Floats]()
    pending, reached = [list(rows[runs.run_of_row[rows] == run]) for run in range(len(runs))], runs.edges[:-1].copy()
    while active := [run for run, stops in enumerate(pending) if stops]:
        stops = np.array([pending[run].pop(0) for run in active])
        inputs = np.vstack([bench.inputs[first:stop] for first, stop in zip(reached[active], stops, strict=True)])
        state[active] = bench.reference(inputs, np.cumsum([0, *(stops - reached[active])]), state[active]).state
        reached[active] = stops
        before |= zip(stops.tolist(), state[active], strict=True)
    return rows, np.array([before[row] for row in rows.tolist()])


def _step(run: Reference, inputs: Floats, state: Floats) -> Floats:
    result = run(inputs, np.arange(len(inputs) + 1), state)
    return np.column_stack([result.estimates, result.state, result.status])


def _spread(bench: Bench, run: Reference, inputs: Floats, state: Floats, nudge: float, draws: int) -> Floats:
    """How far rounding can move a step's results: a dense covariance loses digits, and a threshold may be near."""
    program, rng = bench.program, np.random.default_rng(0)
    real = np.zeros(state.shape[1], dtype=bool)
    for entry, span in zip(program.states, spans(program.states), strict=True):
        real[span] = entry.kind == "real"
    inputs, state = np.repeat(inputs, draws + 1, axis=0), np.repeat(state, draws + 1, axis=0)
    nudges = nudge * (np.arange(len(state))[:, None] % (draws + 1) > 0)
    inputs = inputs * (1 + nudges * rng.normal(size=inputs.shape))
    state = state * (1 + nudges * real * rng.normal(size=state.shape))
    results = _step(run, inputs, state).reshape(len(state) // (draws + 1), draws + 1, -1)
    return np.asarray(np.ptp(results, axis=1))
