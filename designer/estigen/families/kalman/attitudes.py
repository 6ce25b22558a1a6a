"""Rotations in a multiplicative filter.

The estimate of each is a unit quaternion that the filter keeps apart. Its three variables, which have the names of the
quaternion's last three elements, are a further rotation vector in world axes. They carry the covariance, and are
folded into the quaternion after the prediction and after the correction, so they are zero between steps.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from estigen.codegen.builder import Builder
from estigen.codegen.derivatives import Gradients
from estigen.codegen.nodes import Axis
from estigen.codegen.terms import Scalar, Term, Terms, is_zero, select, terms
from estigen.model.model import Model
from estigen.spec.rotations import SIZE, conjugate, matrix, product, turned, turning_rate

Quaternions = Mapping[str, Scalar]
"""The elements of every rotation, by name."""


class Attitudes:
    """`values` are the quaternions, as far as the step has come. `rows` has the variables of each rotation."""

    def __init__(self, b: Builder, model: Model, names: Sequence[str]) -> None:
        self._b = b
        self._elements = {name: [x.name for x in rotation.elements] for name, rotation in model.rotations.items()}
        self.rows = {
            name: [names.index(x) for x in elements[1:]]
            for name, elements in self._elements.items()
            if elements[1] in names
        }
        self.axis = Axis("Q", tuple(x for name in self.rows for x in self._elements[name]))
        self.values: dict[str, Scalar] = {}

    @property
    def variables(self) -> list[int]:
        return [row for rows in self.rows.values() for row in rows]

    def resume(self, state: Term | None) -> None:
        """A filter that starts again keeps its attitude, which is nearer the truth than any prior."""
        saved = dict(zip(self.axis.labels, [] if state is None else self._b.elements(state), strict=True))
        for name in self.rows:
            self._b.section(f"Until {name} has a unit quaternion, it is no rotation")
            square = self._b.let(f"{name} squared", sum(x * x for x in self._of(name, saved)))
            is_unit = self._b.let(f"{name} is unit", abs(square - 1) < 0.5)
            for place, x in enumerate(self._elements[name]):
                self.values[x] = self._b.let(x, select(is_unit, saved[x], float(place == 0)))

    def at(self, variables: Terms) -> Quaternions:
        """Turned by their variables, in the array where the model's functions read them."""
        found = dict(self.values)
        for name, rows in self.rows.items():
            if not all(map(is_zero, variables[rows])):
                self._b.section(f"Turn {name} by its rotation vector")
                found |= zip(self._elements[name], turned(self._of(name, found), list(variables[rows])), strict=True)
        return dict(zip(found, self._b.array("attitude_at", list(found.values()), self.axis), strict=True))

    def fold(self, variables: Terms) -> Terms:
        """Turns the `values` by their variables. Returns the variables with zeros for those."""
        self.values, rest = dict(self.at(variables)), variables.copy()
        rest[self.variables] = 0.0
        return rest

    def in_world_axes(self, at: Quaternions, state: Terms, rates: Terms, jacobian: Terms) -> None:
        """Replaces the rows of angular velocities. An error in world axes grows only by the velocity's own error."""
        for name, rows in self.rows.items():
            self._b.section(f"The angular velocity of {name} in world axes")
            rates[rows] = turning_rate(self._of(name, at), list(state[rows]), list(rates[rows]))
            if len(jacobian):
                jacobian[rows] = terms(matrix(self._of(name, at))) @ jacobian[rows]

    def gradients(self, variables: dict[str, Scalar], at: Quaternions) -> Gradients:
        return _Tangents(variables, at, [(rows, self._elements[name]) for name, rows in self.rows.items()], self._b.let)

    def _of(self, name: str, quaternions: Quaternions) -> list[Scalar]:
        return [quaternions[x] for x in self._elements[name]]


class _Tangents(Gradients):
    """The derivatives along each quaternion's four elements become those along its rotation vector."""

    def __init__(
        self,
        variables: dict[str, Scalar],
        at: Quaternions,
        rotations: Sequence[tuple[list[int], list[str]]],
        let: Callable[[str, Scalar], Scalar],
    ) -> None:
        super().__init__(variables | dict(at), let)
        self._size, self._at, self._rotations = len(variables), at, rotations

    def of(self, value: Scalar, weight: Scalar = 1.0) -> list[Scalar]:
        gradient = np.array(super().of(value, weight), dtype=object)
        for place, (rows, elements) in enumerate(self._rotations):
            half = conjugate([0.5 * self._at[x] for x in elements])
            gradient[rows] = product(list(gradient[[self._size + place, *rows]]), half)[1:SIZE]
        return list(gradient[: self._size])
