"""Small whitened problems."""

import numpy as np

from estigen.regression.subsets import MisfitScore, SubsetProblem

ROWS = 200


def subset_problem(columns, coefficients, seed=0):
    columns = columns / np.linalg.norm(columns, axis=0)
    target = columns @ coefficients + np.random.default_rng(seed).standard_normal(ROWS)
    return SubsetProblem(columns, target, np.full(columns.shape[1], 12.0), MisfitScore(1.5 * ROWS), 12)


def random_columns(count, seed=1):
    return np.random.default_rng(seed).standard_normal((ROWS, count))
