"""Fixed-step schemes for generated code, with the Jacobian of their step. Vectors and matrices are arrays of terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from scipy.linalg import expm

from estigen.arrays import Floats
from estigen.codegen.terms import Scalar, Terms, identity, is_zero, terms
from estigen.model.tableaux import BACKWARD_EULER, EULER, MIDPOINT, RK4, TRAPEZOID, Tableau

SchemeName = Literal["euler", "exponential", "midpoint", "trapezoid", "backward", "rk4"]
_TABLEAUX: dict[SchemeName, Tableau] = {
    "euler": EULER,
    "exponential": EULER,
    "midpoint": MIDPOINT,
    "trapezoid": TRAPEZOID,
    "backward": BACKWARD_EULER,
    "rk4": RK4,
}


@dataclass(frozen=True)
class Scheme:
    """`exponential` multiplies the Euler step by fixed `weights`, which makes it exact for one linear plant.

    `trapezoid` (second order) and `backward` (first order, damped) solve with the Jacobian, and suit any stiffness.
    """

    name: SchemeName
    substeps: int = 1
    weights: tuple[tuple[float, ...], ...] = ()

    @property
    def tableau(self) -> Tableau:
        return _TABLEAUX[self.name]

    def __str__(self) -> str:
        title = "exponential Euler" if self.name == "exponential" else self.tableau.name
        return f"{self.substeps} {title} step" + ("s" if self.substeps > 1 else "")


class Rates(Protocol):
    def __call__(self, state: Terms, h: Scalar | None, /) -> tuple[Terms, Terms]:
        """The rates and, given h, their Jacobian times h: a column for each state, then any for held values."""


Namer = Callable[[str, Terms], Terms]


@dataclass(frozen=True)
class Transition:
    """What the step adds to each state, and the derivatives of the new state, with the columns of the rates'."""

    changes: Terms
    jacobian: Terms


def exponential_weights(jacobian: Floats, seconds: float) -> Floats:
    """(exp(A h) - I) / (A h), for the Jacobian A and one substep h."""
    size = len(jacobian)
    return np.array(expm(np.block([[jacobian * seconds, np.eye(size)], [np.zeros((size, 2 * size))]]))[:size, size:])


def advance(
    scheme: Scheme, rates: Rates, state: Terms, seconds: Scalar, named: Namer, order: int, weights: Terms | None = None
) -> Transition:
    """One step. The Jacobian of order 1 is Euler's, that of order 2 follows the scheme, and with order 0 there is none.

    `named` names the entries of a vector or matrix. `weights` are the exponential scheme's, as terms.
    """
    h = seconds * (1 / scheme.substeps)
    whole = _substep(scheme, rates, state, h, named, order, weights)
    for _ in range(scheme.substeps - 1):
        part = _substep(scheme, rates, state + whole.changes, h, named, order, weights)
        jacobian = whole.jacobian
        if order:
            jacobian = part.jacobian[:, : len(state)] @ jacobian
            jacobian[:, len(state) :] += part.jacobian[:, len(state) :]
        whole = Transition(named("change", whole.changes + part.changes), named("F", jacobian))
    return whole


def _substep(
    scheme: Scheme, rates: Rates, state: Terms, h: Scalar, named: Namer, order: int, weights: Terms | None
) -> Transition:
    tableau, eye = scheme.tableau, identity(len(state))
    # A method of several stages is linearised in the middle of its step.
    linearised = min(1, len(tableau.times) - 1) if order or tableau.gamma else None
    found: list[Terms] = []

    def stage(index: int, at: Terms) -> Terms:
        slope, jacobian = rates(at, h if index == linearised else None)
        found.extend([jacobian] * (index == linearised))
        return slope

    def weighted(slope: Terms) -> Terms:
        if tableau.gamma:
            return solved(named("M", eye - tableau.gamma * found[0][:, : len(state)]), slope, named)
        return slope if weights is None else weights @ slope

    changes = named("change", tableau.increment(stage, weighted, state, h)[0])
    if not order:
        return Transition(changes, terms([]))
    (jacobian,) = found
    if order > 1:
        jacobian = (eye + 0.5 * jacobian[:, : len(state)]) @ jacobian if linearised else weighted(jacobian)
    return Transition(changes, named("F", identity(*jacobian.shape) + jacobian))


def solved(matrix: Terms, right: Terms, named: Namer) -> Terms:
    """By elimination without pivoting: the diagonal of I - h A is large where a plant is stiff."""
    upper, x = matrix.copy(), right.reshape(len(right), -1).copy()
    for k in range(len(upper)):
        for row in (row for row in range(k + 1, len(upper)) if not is_zero(upper[row, k])):
            factor = upper[row, k] / upper[k, k]
            upper[row, k + 1 :] -= factor * upper[k, k + 1 :]
            x[row] -= factor * x[k]
    upper = named("eliminated", np.triu(upper))
    for k in reversed(range(len(upper))):
        x[k] = (x[k] - upper[k, k + 1 :] @ x[k + 1 :]) / upper[k, k]
    return named("solved", x.reshape(right.shape))
