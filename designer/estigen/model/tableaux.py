"""Every one-step method in one form.

With W = (I - gamma h J)^-1, stage i is k[i] = W (f(y + h sum ahead[i, j] k[j]) + sum carried[i, j] k[j]), and the step
ends at y + h sum weights[i] k[i]. The order holds for any matrix J; only stability asks for one near the Jacobian.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from estigen.arrays import Floats

Stages = list[Any] | Floats


@dataclass(frozen=True, eq=False)
class Tableau:
    """`times` are those of the stages, as shares of the step. `errors` weigh the stages into its estimated error."""

    name: str
    gamma: float
    ahead: Floats
    carried: Floats
    times: Floats
    weights: Floats
    errors: Floats

    def increment(
        self, rates: Callable[[int, Any], Any], solve: Callable[[Any], Any], y: Any, h: Any, room: Floats | None = None
    ) -> tuple[Any, Stages]:
        """What one step adds to y, and its stages. `rates` is told the stage, and `solve` multiplies by W.

        Any vectors will do that can be added and scaled: arrays of numbers, arrays of terms, or terms. Stages of
        numbers are combined faster in a `room`, (stages, *y.shape), and `solve` may then work in place.
        """
        stages: Stages = [None] * len(self.times) if room is None else room
        for index, (ahead, carried) in enumerate(zip(self.ahead, self.carried, strict=True)):
            stages[index] = rates(index, y + combination(ahead, stages[:index], h) if index else y)
            if index and self.gamma:
                stages[index] = stages[index] + combination(carried, stages[:index])
            stages[index] = solve(stages[index])
        return combination(self.weights, stages, h), stages

    @classmethod
    def explicit(cls, name: str, ahead: list[list[float]], weights: list[float], errors: list[float]) -> Self:
        square = _square(ahead)
        return cls(name, 0.0, square, 0 * square, square.sum(axis=1), np.array(weights), np.array(errors))

    @classmethod
    def implicit(
        cls, name: str, ahead: list[list[float]], coupled: list[list[float]], weights: list[float], lower: list[float]
    ) -> Self:
        """From the published form, which multiplies by J, to one that does not."""
        gamma = coupled[0][0]
        change = np.tril(gamma * np.linalg.inv(_square(coupled)))
        square, ends = _square(ahead), np.array([weights, np.subtract(weights, lower)]) @ change
        return cls(name, gamma, square @ change, -np.tril(change, -1), square.sum(axis=1), ends[0], ends[1])


def combination(weights: Floats, stages: Stages, h: Any = None) -> Any:
    """The weighted sum, times any h. Terms of equal weight are added first, which saves a multiplication."""
    if isinstance(stages, np.ndarray):
        mixed = np.dot(weights[: len(stages)], stages.reshape(len(stages), -1)).reshape(stages.shape[1:])
        return mixed if h is None else h * mixed
    groups: dict[float, Any] = {}
    for weight, stage in zip(weights.tolist(), stages, strict=False):
        if abs(weight) > 1e-14 * np.abs(weights).max():
            groups[weight] = groups[weight] + stage if weight in groups else stage
    first, *rest = (total * (weight if h is None else h * weight) for weight, total in groups.items())
    return sum(rest, first)


def _square(rows: list[list[float]]) -> Floats:
    return np.array([[*row, *[0.0] * (len(rows) - len(row))] for row in rows])


EULER = Tableau.explicit("Euler", [[]], [1], [0])
MIDPOINT = Tableau.explicit("midpoint", [[], [1 / 2]], [0, 1], [-1, 1])
RK4 = Tableau.explicit(
    "fourth-order Runge-Kutta", [[], [1 / 2], [0, 1 / 2], [0, 0, 1]], [1 / 6, 1 / 3, 1 / 3, 1 / 6], [0] * 4
)
TRAPEZOID = Tableau.implicit("linearly implicit trapezoid", [[]], [[1 / 2]], [1], [1])
BACKWARD_EULER = Tableau.implicit("linearly implicit Euler", [[]], [[1]], [1], [1])

EXPLICIT = Tableau.explicit(
    "Merson's explicit Runge-Kutta method of order 4",
    [[], [1 / 3], [1 / 6, 1 / 6], [1 / 8, 0, 3 / 8], [1 / 2, 0, -3 / 2, 2]],
    [1 / 6, 0, 0, 2 / 3, 1 / 6],
    [2 / 30, 0, -9 / 30, 8 / 30, -1 / 30],
)
EXPLICIT_REACH = 3.0
"""`EXPLICIT` is stable while the step times the size of every eigenvalue is below this."""

_GAMMA = 0.435866521508459
IMPLICIT = Tableau.implicit(
    "the L-stable Rosenbrock-W method ROS34PW2 of order 3 (Rang and Angermann)",
    [[], [2 * _GAMMA], [0.84457060015369423, -0.11299064236484185], [0, 0, 1]],
    [
        [_GAMMA],
        [-2 * _GAMMA, _GAMMA],
        [-0.90338057013044082, 0.054180672388095326, _GAMMA],
        [0.24212380706095346, -1.2232505839045147, 0.54526025533510214, _GAMMA],
    ],
    [0.24212380706095346, -1.2232505839045147, 1.5452602553351020, _GAMMA],
    [0.37810903145369372, -0.096042292212423178, 0.5, _GAMMA / 2],
)
