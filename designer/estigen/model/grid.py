"""An even grid, with its finite differences, interpolation and quadrature as sparse matrices.

Nodes are numbered with the last axis running fastest. Every operator has the order of accuracy of its axes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, eye_array, kron

from estigen.arrays import Floats, Ints
from estigen.model.differences import difference_weights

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
        reach = (derivative + 1) // 2 + self.order // 2 - 1 if derivative else 0
        margin, offsets = 0 if self.periodic else reach, np.arange(-reach, reach + 1)
        inner = np.arange(margin, self.points - margin)
        rows, columns = [np.repeat(inner, len(offsets))], [np.add.outer(inner, offsets).ravel() % self.points]
        weights = [np.tile(self._weights(offsets, 0 * offsets, derivative), len(inner))]
        for node in np.setdiff1d(np.arange(self.points), inner):
            side = int(node >= reach)
            ends = [index for index, end in enumerate(given) if end[0] == side]
            count = min(derivative + self.order - len(ends), self.points)
            nodes = np.arange(count) + side * (self.points - count)
            places = np.array([*nodes, *[side * (self.points - 1)] * len(ends)]) - node
            weights.append(self._weights(places, np.array([0] * count + [given[e][1] for e in ends]), derivative))
            rows.append(np.full(len(places), node))
            columns.append(np.array([*nodes, *(self.points + e for e in ends)]))
        entries = np.concatenate(weights), (np.concatenate(rows), np.concatenate(columns))
        matrix = csr_array(entries, shape=(self.points, self.points + len(given)))
        matrix.eliminate_zeros()
        return matrix

    def _weights(self, places: Ints, orders: Ints, derivative: int) -> Floats:
        weights = difference_weights(places.astype(np.float64), derivative, orders)
        return np.where(np.abs(weights) < 1e-10, 0.0, weights * self.spacing ** (orders - derivative))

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
