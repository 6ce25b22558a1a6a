"""Levenberg-Marquardt on normal equations.

SciPy's solvers want a vector of parameters and the whole Jacobian. Here a point is any value, such as a model with its
run, and the caller sums the normal equations in whatever blocks and precision suit it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from scipy.linalg.lapack import dposv

from estigen.arrays import Floats

_Point = TypeVar("_Point")

_FACTOR = 10.0
_LEAST_DAMPING, _MOST_DAMPING = 1e-14, 1e14


@dataclass(frozen=True)
class NormalEquations(Generic[_Point]):
    """A sum of squares near one point: `gram` is `J.T @ J`, and `moments` is `J.T @ (target - fit)`.

    `cost` gives that sum at any point, so it may hold weights or a ridge that were set at this one. It refuses a point
    by returning infinity or NaN.
    """

    gram: Floats
    moments: Floats
    cost: Callable[[_Point], float]


def levenberg_marquardt(
    point: _Point,
    linearised: Callable[[_Point], NormalEquations[_Point]],
    moved: Callable[[_Point, Floats], _Point],
    steps: int,
    damping: float = 1e-7,
    tolerance: float = 2e-3,
) -> _Point:
    """The point after at most so many steps, each of which lowers the cost.

    `moved` applies a step to a point, and may project the result onto what is allowed. `damping` is the first one
    tried, as a share of the diagonal. The search ends once a step gains at most `tolerance` of the cost.
    """
    for _ in range(steps):
        equations = linearised(point)
        before = equations.cost(point)
        for tried, step, promised in _shrinking_steps(equations.gram, equations.moments, damping):
            trial = moved(point, step)
            if (after := equations.cost(trial)) < before:
                point, damping = trial, max(tried / _FACTOR, _LEAST_DAMPING)
                break
            if not promised > tolerance * before:
                return point
        else:
            return point
        if before - after <= tolerance * before:
            break
    return point


def _shrinking_steps(gram: Floats, moments: Floats, damping: float) -> Iterator[tuple[float, Floats, float]]:
    """Rising dampings with their steps and predicted gains. A trial is dear, so each is at most half the last step."""
    if not (len(moments) and np.isfinite(gram).all() and np.isfinite(moments).all()):
        return
    scales = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    gram, moments, longest = gram / np.outer(scales, scales), moments / scales, np.inf
    while damping < _MOST_DAMPING:
        _, step, indefinite = dposv(gram + damping * np.eye(len(gram)), moments)
        if not indefinite and (length := np.linalg.norm(step)) <= longest:
            yield damping, step / scales, float(step @ moments + damping * length**2)
            longest = length / 2
        damping *= _FACTOR
