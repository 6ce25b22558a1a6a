"""Fixed-step schemes for generated code, with the Jacobian of their step.

They use only `+ - * /`, so the scalars may be numbers, arrays or SymPy values. `let(name, value)` is called on every
intermediate result and returns what stands for it, as `Builder.let` does. A Python zero is skipped.

>>> decay = Dynamics(lambda x: [-x[0]], lambda x: [[-1.0]])
>>> round(advance(Scheme("rk4"), decay, [1.0], 0.1).changes[0], 6)
-0.095163
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.linalg import expm

from estigen.arrays import Floats

Scalar = Any
Vector = Sequence[Scalar]
Matrix = Sequence[Vector]
Let = Callable[[str, Scalar], Scalar]

_TITLES = {
    "euler": "Euler",
    "exponential": "exponential Euler",
    "midpoint": "midpoint",
    "trapezoid": "linearly implicit trapezoid",
    "backward": "linearly implicit Euler",
    "rk4": "fourth-order Runge-Kutta",
}
_IMPLICIT_SHARES = {"trapezoid": 0.5, "backward": 1.0}


@dataclass(frozen=True)
class Scheme:
    """`exponential` multiplies the Euler step by fixed `weights`, which makes it exact for one linear plant.

    `trapezoid` (second order) and `backward` (first order, damped) solve with the Jacobian, and suit any stiffness.
    """

    name: Literal["euler", "exponential", "midpoint", "trapezoid", "backward", "rk4"]
    substeps: int = 1
    weights: tuple[tuple[float, ...], ...] = ()

    def __str__(self) -> str:
        return f"{self.substeps} {_TITLES[self.name]} step" + ("s" if self.substeps > 1 else "")


@dataclass(frozen=True)
class Dynamics:
    """Functions of the state. `slopes` has a row for each rate: a column for each state, then any for held values."""

    rates: Callable[[Vector], Vector]
    slopes: Callable[[Vector], Matrix]


@dataclass(frozen=True)
class Step:
    """What the step adds to each state, and the derivatives of the new state, with the columns of `slopes`."""

    changes: Vector
    jacobian: Matrix = ()


def unnamed(_name: str, value: Scalar) -> Scalar:
    return value


def is_zero(value: Scalar) -> bool:
    return isinstance(value, int | float) and value == 0


def dot(left: Vector, right: Vector) -> Scalar:
    return sum(a * b for a, b in zip(left, right, strict=True) if not is_zero(a) and not is_zero(b))


def exponential_weights(slopes: Floats, seconds: float) -> Floats:
    """(exp(A h) - I) / (A h), for the matrix A of slopes and one substep h."""
    size = len(slopes)
    return np.array(expm(np.block([[slopes * seconds, np.eye(size)], [np.zeros((size, 2 * size))]]))[:size, size:])


def advance(
    scheme: Scheme, dynamics: Dynamics, state: Vector, seconds: Scalar, let: Let = unnamed, jacobian_order: int = 0
) -> Step:
    """One step. The Jacobian of order 1 is Euler's; that of order 2 follows the scheme, as a stiff plant needs."""
    stepper = _Stepper(scheme, dynamics, let("substep", seconds / scheme.substeps), let, jacobian_order)
    whole = stepper.substep(state)
    for _ in range(scheme.substeps - 1):
        part = stepper.substep(stepper.moved(state, whole.changes))
        whole = Step(stepper.moved(whole.changes, part.changes), stepper.chained(part.jacobian, whole.jacobian))
    return whole


@dataclass(frozen=True)
class _Stepper:
    scheme: Scheme
    dynamics: Dynamics
    seconds: Scalar
    let: Let
    order: int

    def substep(self, state: Vector) -> Step:
        name, first = self.scheme.name, self._euler(state)
        if name in ("midpoint", "rk4"):
            return self._runge_kutta(state, first)
        slopes = self._slopes(state) if self.order or name in _IMPLICIT_SHARES else ()
        if name == "euler":
            return Step(first, self._jacobian(slopes))
        weigh = self._solver(slopes) if name in _IMPLICIT_SHARES else self._multiplier(self.scheme.weights)
        return Step(weigh(first), self._jacobian(slopes, weigh))

    def moved(self, state: Vector, changes: Vector, share: float = 1) -> Vector:
        return [self.let("stage", x + share * change) for x, change in zip(state, changes, strict=True)]

    def chained(self, later: Matrix, earlier: Matrix) -> Matrix:
        size, columns = len(later), list(zip(*earlier, strict=True))
        return [
            [self.let("F", dot(row[:size], column) + (row[j] if j >= size else 0)) for j, column in enumerate(columns)]
            for row in later
        ]

    def _euler(self, state: Vector) -> Vector:
        return [self.let("change", self.seconds * rate) for rate in self.dynamics.rates(state)]

    def _slopes(self, state: Vector) -> Matrix:
        rows = self.dynamics.slopes(state)
        return [[0 if is_zero(slope) else self.let("slope", self.seconds * slope) for slope in row] for row in rows]

    def _runge_kutta(self, state: Vector, first: Vector) -> Step:
        middle = self.moved(state, first, 0.5)
        changes = second = self._euler(middle)
        if self.scheme.name == "rk4":
            third = self._euler(self.moved(state, second, 0.5))
            fourth = self._euler(self.moved(state, third))
            outer, inner = self.moved(first, fourth), self.moved(second, third)
            changes = [self.let("change", total * (1 / 6)) for total in self.moved(outer, inner, 2)]
        if not self.order:
            return Step(changes)
        slopes = self._slopes(middle)
        return Step(changes, self._jacobian(slopes, self._multiplier(self._near_identity(slopes, 0.5))))

    def _near_identity(self, slopes: Matrix, share: float) -> list[list[Scalar]]:
        size = range(len(slopes) if self.order > 1 or share < 0 else 0)
        return [[self.let("weight", int(i == j) + share * slopes[i][j]) for j in size] for i in size]

    def _jacobian(self, slopes: Matrix, weigh: Callable[[Vector], Vector] | None = None) -> Matrix:
        if not self.order:
            return ()
        if weigh and self.order > 1:
            slopes = list(zip(*map(weigh, zip(*slopes, strict=True)), strict=True))
        return [[self.let("F", 1 + x) if i == j else x for j, x in enumerate(row)] for i, row in enumerate(slopes)]

    def _multiplier(self, weights: Matrix) -> Callable[[Vector], Vector]:
        return lambda vector: [self.let("weighted", dot(row, vector)) for row in weights]

    def _solver(self, slopes: Matrix) -> Callable[[Vector], Vector]:
        """Solves with `I - share * slopes`. There is no pivoting: the diagonal is large where a plant is stiff."""
        factors = self._near_identity(slopes, -_IMPLICIT_SHARES[self.scheme.name])
        size = len(factors)
        for k, pivot in enumerate(factors):
            for row in factors[k + 1 :]:
                if not is_zero(row[k]):
                    row[k] = self.let("lower", row[k] / pivot[k])
                    for j in range(k + 1, size):
                        row[j] = self.let("upper", row[j] - dot([row[k]], [pivot[j]]))

        def solve(vector: Vector) -> Vector:
            x = list(vector)
            for i in range(size):
                x[i] = self.let("forward", x[i] - dot(factors[i][:i], x[:i]))
            for i in reversed(range(size)):
                rest = self.let("backward", x[i] - dot(factors[i][i + 1 :], x[i + 1 :]))
                x[i] = 0 if is_zero(rest) else self.let("solved", rest / factors[i][i])
            return x

        return solve
