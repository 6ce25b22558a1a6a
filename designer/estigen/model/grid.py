"""An even grid, with its finite differences, interpolation and quadrature as sparse matrices.

Nodes are numbered with the last axis running fastest. Every operator has the order of accuracy of its axes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, eye_array, kron, lil_array

from estigen.arrays import Floats, Ints

End = tuple[int, int]
"""A derivative that is given at an end: the side (0 low, 1 high) and its order."""


@dataclass(frozen=True)
class Line:
    """One axis. When it is periodic, `high` is the same place as `low` and has no node."""

    name: str
    low: float
    high: float
    points: int
    periodic: bool = False
    order: int = 4

    @property
    def spacing(self) -> float:
        return (self.high - self.low) / (self.points - (not self.periodic))

    @property
    def positions(self) -> Floats:
        return np.linspace(self.low, self.high, self.points, endpoint=not self.periodic)

    def difference(self, derivative: int, given: Sequence[End] = ()) -> csr_array:
        """The derivative at each node, from the nodes and then the given derivatives at the ends.

        Where a centred stencil does not fit, it is that of the polynomial through the nearest nodes and conditions.
        """
        matrix = lil_array((self.points, self.points + len(given)))
        reach = (derivative + 1) // 2 + self.order // 2 - 1 if derivative else 0
        for node in range(self.points):
            side, ends = int(node >= reach), []
            nodes = np.arange(node - reach, node + reach + 1)
            if not self.periodic and not reach <= node < self.points - reach:
                ends = [index for index, end in enumerate(given) if end[0] == side]
                count = min(derivative + self.order - len(ends), self.points)
                nodes = np.arange(count) + side * (self.points - count)
            facts = [(int(other - node), 0) for other in nodes]
            facts += [(side * (self.points - 1) - node, given[index][1]) for index in ends]
            weights = _weights(tuple(facts), derivative) * [self.spacing ** (order - derivative) for _, order in facts]
            np.add.at(
                row := np.zeros(matrix.shape[1]), [*nodes % self.points, *(self.points + e for e in ends)], weights
            )
            matrix[node] = row
        return csr_array(matrix)

    def roughness(self) -> csr_array:
        """A high difference that is 1 for the shortest wave on the grid, and too small to matter for a resolved one."""
        identity = np.eye(self.points)
        steps = np.diff(np.vstack([identity, identity[: self.order * self.periodic]]), self.order, axis=0)
        return csr_array(steps.T) @ csr_array(steps) / 4.0**self.order

    def interpolation(self, positions: ArrayLike) -> csr_array:
        places = (np.atleast_1d(positions) - self.low) / self.spacing
        places = np.where(np.abs(places - np.round(places)) < 1e-9, np.round(places), places)
        count = min(self.order, self.points)
        firsts = np.floor(places).astype(np.int64) - (count - 1) // 2
        nodes = (firsts if self.periodic else np.clip(firsts, 0, self.points - count))[:, None] + np.arange(count)
        weights = np.ones(nodes.shape)
        for own, other in zip(*np.nonzero(1 - np.eye(count)), strict=True):
            weights[:, own] *= (places - nodes[:, other]) / (own - other)
        rows = np.repeat(np.arange(len(places)), count)
        matrix = csr_array((weights.ravel(), (rows, nodes.ravel() % self.points)), shape=(len(places), self.points))
        matrix.eliminate_zeros()
        return matrix

    def quadrature(self) -> Floats:
        """The weights that integrate the interpolant exactly."""
        roots, shares = np.polynomial.legendre.leggauss(self.order // 2)
        starts = self.positions[: self.points - (not self.periodic)]
        places = (starts[:, None] + (roots + 1) / 2 * self.spacing).ravel()
        weights: Floats = np.tile(shares * self.spacing / 2, len(starts)) @ self.interpolation(places)
        return weights


@dataclass(frozen=True)
class Grid:
    lines: tuple[Line, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(line.points for line in self.lines)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def coordinates(self) -> Floats:
        """(axes, nodes)."""
        return np.reshape(
            np.meshgrid(*(line.positions for line in self.lines), indexing="ij"), (len(self.lines), self.size)
        )

    def resized(self, shape: Sequence[int]) -> "Grid":
        return Grid(tuple(replace(line, points=points) for line, points in zip(self.lines, shape, strict=True)))

    def edge(self, axis: int, side: int) -> Ints:
        return np.take(np.arange(self.size).reshape(self.shape), [-side], axis=axis).ravel()

    def along(self, axis: int, matrix: csr_array) -> csr_array:
        """One axis's operator, applied to every line of nodes along that axis."""
        return tensor([matrix if index == axis else eye_array(points) for index, points in enumerate(self.shape)])

    def interpolation(self, positions: Sequence[ArrayLike]) -> csr_array:
        """To every combination of the positions along each axis."""
        return tensor([line.interpolation(each) for line, each in zip(self.lines, positions, strict=True)])

    def onto(self, other: "Grid") -> csr_array:
        return self.interpolation([line.positions for line in other.lines])

    def quadrature(self) -> csr_array:
        return tensor([csr_array(line.quadrature()[None]) for line in self.lines])


def tensor(matrices: Sequence[csr_array]) -> csr_array:
    return csr_array(reduce(lambda a, b: kron(a, b, format="csr"), matrices))


@lru_cache(maxsize=512)
def _weights(facts: tuple[tuple[int, int], ...], derivative: int) -> Floats:
    """What gives a polynomial's derivative at 0 from the facts: each a place, and the order of the derivative there."""
    powers = range(len(facts))
    conditions = [[math.perm(p, order) * float(place) ** max(p - order, 0) for place, order in facts] for p in powers]
    weights = np.linalg.solve(conditions, [math.factorial(derivative) * (p == derivative) for p in powers])
    return np.where(np.abs(weights) < 1e-10, 0.0, weights)
