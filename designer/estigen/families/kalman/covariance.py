"""The covariance P = U D U': Thornton's time update and Bierman's measurement update.

Every entry of D is a sum or a ratio of positive numbers, so no rounding can make P indefinite. The parameters come
last, which leaves their rows of U out of the time update.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estigen.codegen.builder import Builder
from estigen.codegen.terms import Scalar, Term, Terms, is_zero, least, select, terms


def upper_places(size: int) -> list[tuple[int, int]]:
    """The entries of U above its diagonal, in the order in which the state holds them."""
    return [(row, column) for column in range(size) for row in range(column)]


@dataclass
class Covariance:
    """`u` and `d` as far as the step has come. They are kept in the arrays `u_state` and `d_state`."""

    b: Builder
    names: Sequence[str]
    u: Terms
    d: Terms
    u_state: Term | None
    d_state: Term

    def __post_init__(self) -> None:
        self._places = {place: index for index, place in enumerate(upper_places(len(self.d)))}

    def set_u(self, row: int, column: int, value: Scalar) -> None:
        assert self.u_state is not None
        self.u[row, column] = self.b.store(self.u_state, self._places[row, column], value)

    def set_d(self, index: int, value: Scalar) -> None:
        self.d[index] = self.b.store(self.d_state, index, value)

    def named(self, name: str, values: Terms, labels: Sequence[str] | None = None) -> Terms:
        return terms([self.b.let(f"{name} {label}", x) for label, x in zip(labels or self.names, values, strict=False)])

    def variance(self, name: str, row: Terms) -> Scalar:
        """Of `row @ x`."""
        spread = self.named(f"{name} U", row @ self.u)
        return spread * self.d @ spread

    def propagate(
        self, f: Terms, g: Terms, labels: Sequence[str], noises: Terms, floors: Terms, ceilings: Terms
    ) -> None:
        """P = F P F' + G diag(noises) G' for the moving variables' rows of F and G. `labels` name G's columns."""
        b, names, moving = self.b, self.names, len(f)
        b.section("W = [F U, G]")
        products = terms([self.named(f"W {name}", row @ self.u) for name, row in zip(names, f, strict=False)])
        for row, column in np.ndindex(moving, len(names) - moving):
            self.set_u(row, moving + column, products[row, moving + column])
        w, weights = np.hstack([products[:, :moving], g]), np.append(self.d[:moving], noises)
        labels, variances = [*names[:moving], *labels], {}
        for j in reversed(range(moving)):
            b.section(f"Make the rows of W above {names[j]} orthogonal to it, with the weights D and Q")
            weighted = self.named(f"weighted {names[j]}", w[j] * weights, labels)
            variances[j] = b.let(f"variance {names[j]}", weighted @ w[j] + floors[j])
            for i in range(j):
                self.set_u(i, j, w[i] @ weighted / variances[j])
                w[i] = self.named(f"W {names[i]}", w[i] - self.u[i, j] * w[j], labels)
        b.section("The new D, within its ceiling")
        for j in range(moving):
            self.set_d(j, least(variances[j], ceilings[j]))

    def update(self, f: Terms, noise: Scalar, dead_zones: Terms, moving: int) -> tuple[Terms, Scalar]:
        """For one reading with f = H U. Returns P H', which is the gain times the innovation's variance, and that."""
        b, names, gain = self.b, self.names, terms([0.0] * len(f))
        variance = of_states = noise
        for j in (j for j in range(len(f)) if not is_zero(f[j])):
            b.section(f"The part of the innovation's variance that {names[j]} brings")
            v = b.let(f"DUH {names[j]}", self.d[j] * f[j])
            if not is_zero(dead_zones[j]):
                v = b.let(f"excited {names[j]}", select(f[j] * f[j] < dead_zones[j] * of_states, 0.0, v))
            smaller, variance = variance, b.let(f"S {names[j]}", variance + f[j] * v)
            of_states = variance if j < moving else of_states
            self.set_d(j, self.d[j] * (smaller / variance))
            pull = b.let(f"pull {names[j]}", f[j] / smaller)
            for i in range(j):
                before, gain[i] = gain[i], b.let(f"PH {names[i]}", gain[i] + self.u[i, j] * v)
                self.set_u(i, j, self.u[i, j] - before * pull)
            gain[j] = v
        return gain, variance
