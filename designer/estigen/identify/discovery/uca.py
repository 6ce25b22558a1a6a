"""Uncorrelated component analysis (UCA): removing terms that repeat what others say."""

import numpy as np

from estigen.regression.subsets import Subset, SubsetProblem

_SMALLEST_SINGULAR_VALUE = 0.02  # of the largest, with unit columns


def uncorrelated_components(problem: SubsetProblem, subset: Subset) -> Subset:
    """While the terms are nearly dependent, take the most correlated pair in the dependency.

    Both go if they only cancel each other. Otherwise the one goes whose removal harms the fit least. Precise data
    can tell close terms apart, so a removal that they object to ends the analysis.
    """
    while len(subset) > 1:
        chosen = sorted(subset)
        columns = problem.columns[:, chosen] / np.linalg.norm(problem.columns[:, chosen], axis=0)
        _, singular, directions = np.linalg.svd(columns, full_matrices=False)
        if singular[-1] > _SMALLEST_SINGULAR_VALUE * singular[0]:
            break
        involved = np.abs(directions[-1])
        likeness = np.triu(np.abs(columns.T @ columns) * np.outer(involved, involved) + 1e-30, 1)
        first, second = (chosen[index] for index in np.unravel_index(np.argmax(likeness), likeness.shape))
        fewer = min(subset - {first, second}, subset - {first}, subset - {second}, key=problem.score)
        if problem.score(fewer) > problem.score(subset):
            break
        subset = fewer
    return subset
