"""Linear loops for the search to start from. The free-run error has local minima, so the start matters."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dtbtrs

from estigen.arrays import Floats, Ints
from estigen.families.polynomial.narx_loop import FeedbackLoop, FreeRun, refined
from estigen.regression.stepwise import Stepwise

_POLES = (0.0, 0.7, 0.95, 0.995)


def linear_start(loop: FeedbackLoop, inputs: Sequence[int], degree: int) -> FreeRun:
    """The best linear loop on the given variables. A higher order must earn its terms."""
    tables = [_one_step_table(loop, [0, *inputs], pole) for pole in _POLES]
    grams = [table.T @ table for table in tables]
    best: FreeRun | None = None
    for order in sorted({1, 2, len(loop.mixing)}):
        used = [0, *inputs, *range(loop.first_fed_back, loop.first_fed_back + order)]
        factors, size = np.pad(np.array(used)[:, None], ((0, 0), (degree - 1, 0))), len(used)
        guesses = [loop.run(factors, np.linalg.lstsq(gram[:size, :size], gram[:size, -1])[0]) for gram in grams]
        # A rare reference spoils every one-step fit. Repeated real poles are the other guess.
        guesses += [_with_poles(loop, factors, order, pole) for pole in _POLES[1:] if order <= 2]
        for guess in sorted(guesses, key=lambda run: run.error)[:2]:
            run = refined(guess, 10)
            if best is None or run.error < best.error * (1.0 if len(best.factors) == size else 0.9):
                best = run
    assert best is not None
    return best


def dead_time(loop: FeedbackLoop, inputs: Sequence[int], taps: Sequence[int]) -> int | None:
    """Which of `taps` clearly improves a one-step fit on the `inputs`, if any does."""
    table = _one_step_table(loop, [0, *inputs, *taps], _POLES[1])
    gram, tried = table.T @ table, slice(1 + len(inputs), 1 + len(inputs) + len(taps))
    fit = Stepwise(gram[:-1, :-1], gram[:-1, -1], gram[-1, -1], tolerance=1e-9)
    gains = fit.include(np.delete(np.arange(len(gram) - 1), tried)).gains()[tried]
    return int(gains.argmax()) if gains.max() > 0.2 * fit.error else None


def _one_step_table(loop: FeedbackLoop, variables: Sequence[int], pole: float) -> Floats:
    """The variables, the reference's own past and then the reference, all through two low-pass filters.

    Filtering keeps a linear relation between them, and removes the noise that would bias its fit.
    """
    known = np.flatnonzero(loop.weights)
    target = np.interp(np.arange(len(loop.ages)), known, loop.target[known])
    past = np.column_stack([np.roll(target, lag + 1) for lag in range(len(loop.mixing))]) @ loop.mixing.T
    table = np.column_stack([np.column_stack([np.ones(len(target)), loop.features])[:, variables], past, target])
    # Rows count if a reference was in sight: not in a held-out block, nor where a run's past is another run's.
    gaps = np.diff(known, append=known[-1])
    seen = np.zeros(len(target), dtype=bool)
    seen[known[0] : known[-1]] = np.repeat(gaps <= 3 * np.median(gaps), gaps)
    for _ in loop.mixing:
        seen[1:] &= seen[:-1].copy()
    # A recursive filter is a banded triangular solve, and scipy.signal is slow to import.
    bands = np.repeat(np.poly([pole, pole])[:, None], len(table), axis=1)
    return np.asarray(dtbtrs(bands, table * ((1 - pole) ** 2 * seen[:, None]), uplo="L")[0])


def _with_poles(loop: FeedbackLoop, factors: Ints, order: int, pole: float) -> FreeRun:
    feedback = np.linalg.solve(loop.mixing[:order, :order].T, -np.poly([pole] * order)[1:])
    still = loop.run(factors, np.pad(feedback, (len(factors) - order, 0)))
    return loop.run(factors, np.append(np.linalg.lstsq(still.effects(factors[:-order]), still.residuals)[0], feedback))
