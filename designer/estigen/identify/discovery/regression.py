"""Sparse regression: a weighted L1 fit, thresholded on each term's contribution, and repeated."""

import numpy as np

from estigen.arrays import Floats
from estigen.regression.subsets import Subset, SubsetProblem

_THRESHOLD = 0.01  # of the largest contribution


def thresholded_regression(problem: SubsetProblem, sizes: Floats, complexity: Floats) -> Subset:
    """The terms that survive. A term is dropped only when it is both small and insignificant.

    `sizes` gives each column's contribution per unit coefficient: the term's RMS as a share of the left side's. The L1
    weight is that times one more than the term's complexity. The columns are whitened, so the penalty needs no tuning:
    a simple term as large as the left side costs about what a significant one earns.
    """
    kept = np.array(sorted(problem.usable), dtype=np.int64)
    variance = max(1.0, problem.misfit(kept) / problem.criterion.expected)
    weights = problem.prices.min() / 2 * variance * (1 + complexity) * sizes
    while len(kept):
        columns = problem.columns[:, kept]
        coefficients = np.abs(weighted_lasso(columns, problem.target, weights[kept]))
        errors = np.linalg.norm(np.linalg.pinv(columns, rcond=1e-12), axis=1)
        small = coefficients * sizes[kept] <= _THRESHOLD * np.max(coefficients * sizes[kept])
        dropped = small & ((coefficients / errors) ** 2 < problem.prices[kept] * variance)
        if not dropped.any():
            break
        kept = kept[~dropped]
    return frozenset(map(int, kept))


def weighted_lasso(columns: Floats, target: Floats, weights: Floats, steps: int = 30) -> Floats:
    """Minimise |target - columns c|^2 / 2 + sum(weights |c|), by reweighted ridge regression."""
    gram, moments = columns.T @ columns, columns.T @ target
    size = float(np.linalg.norm(target)) + 1e-30
    coefficients = np.full(len(weights), size)
    for _ in range(steps):
        ridge = weights / (np.abs(coefficients) + 1e-12 * size) + 1e-13
        coefficients = np.linalg.solve(gram + np.diag(ridge), moments)
    return coefficients
