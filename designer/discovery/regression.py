"""Sparse regression: a weighted L1 fit, thresholded on each term's contribution, and repeated."""

import numpy as np

from estigen.arrays import Floats
from estigen.discovery.subsets import Regression, Subset

_THRESHOLD = 0.01  # of the largest contribution


def thresholded_regression(problem: Regression, complexity: Floats) -> Subset:
    """The terms that survive. A term is dropped only when it is both small and insignificant.

    The L1 weight of a term is its RMS times one more than its complexity. Since the columns are whitened, a penalty
    of the noise's size needs no tuning.
    """
    lengths = np.linalg.norm(problem.columns, axis=0)
    kept = np.flatnonzero(lengths > 1e-9)
    noise = np.sqrt(max(1.0, problem.misfit(kept) / problem.criterion.expected))
    while len(kept):
        columns = problem.columns[:, kept] / lengths[kept]
        contributions = np.abs(weighted_lasso(columns, problem.target, noise * (1 + complexity[kept])))
        own_part = 1 / np.linalg.norm(np.linalg.pinv(columns, rcond=1e-12), axis=1)
        small = contributions <= _THRESHOLD * contributions.max()
        dropped = small & ((contributions * own_part) ** 2 < problem.prices[kept] * noise**2)
        if not dropped.any():
            break
        # The smaller half first: a true term can look insignificant while its look-alikes are still there.
        kept = kept[~(dropped & (contributions <= np.median(contributions[dropped])))]
    return frozenset(map(int, kept))


def weighted_lasso(columns: Floats, target: Floats, weights: Floats, steps: int = 20) -> Floats:
    """Minimise |target - columns c|^2 / 2 + sum(weights |c|), by reweighted ridge regression."""
    gram, moments = columns.T @ columns, columns.T @ target
    size = float(np.linalg.norm(target)) + 1e-30
    coefficients = np.full(len(weights), size)
    for _ in range(steps):
        ridge = weights / (np.abs(coefficients) + 1e-12 * size) + 1e-13
        coefficients = np.linalg.solve(gram + np.diag(ridge), moments)
    return coefficients
