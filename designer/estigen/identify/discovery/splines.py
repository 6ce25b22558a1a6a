"""Tensor-product B-splines with analytic derivatives, and the choice of their knots from the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.linalg.lapack import dtbtrs

from estigen.arrays import Floats

Sparse = Any  # a SciPy sparse array
Orders = tuple[int, ...]  # how often each axis is differentiated

DEGREE = 5


def lines(array: Floats, axis: int) -> Floats:
    """The array as a matrix whose columns run along `axis`."""
    return array.swapaxes(0, axis).reshape(array.shape[axis], -1)


def from_lines(matrix: Floats, like: Floats, axis: int) -> Floats:
    """The inverse of `lines`, with a new length along `axis`."""
    return matrix.reshape(len(matrix), *like.swapaxes(0, axis).shape[1:]).swapaxes(0, axis)


def along(matrix: Sparse, array: Floats, axis: int) -> Floats:
    """Multiply every line of the array along one axis."""
    return from_lines(matrix @ lines(array, axis), array, axis)


def across(matrices: Sequence[Sparse], array: Floats) -> Floats:
    """Multiply by the Kronecker product of one matrix per leading axis."""
    for axis, matrix in enumerate(matrices):
        array = along(matrix, array, axis)
    return array


def banded_factor(matrix: Sparse, width: int) -> Floats:
    """The lower Cholesky factor of a banded positive semi-definite matrix, in LAPACK's storage."""
    bands = np.zeros((width + 1, matrix.shape[0]))
    for offset in range(width + 1):
        bands[offset, : matrix.shape[0] - offset] = matrix.diagonal(-offset)
    bands[0] += 1e-12 * bands[0].max()
    return np.asarray(cholesky_banded(bands, lower=True, check_finite=False))


def solve_along(factor: Floats, array: Floats, axis: int) -> Floats:
    """Solve a factored banded system for every line of the array along one axis."""
    return from_lines(cho_solve_banded((factor, True), lines(array, axis), check_finite=False), array, axis)


@dataclass(frozen=True, eq=False)
class Basis:
    """The B-splines of one axis, and the points at which they are sampled."""

    breaks: Floats
    points: Floats
    degree: int = DEGREE

    @classmethod
    def spread(cls, points: Floats, spans: int, degree: int = DEGREE) -> "Basis":
        """A basis with equally many points in each span, so that its resolution follows uneven sampling.

        The end spans hold more functions than the others, and swing wildly unless they have the points to match.
        """
        last = len(points) - 1
        end = max(last / spans, min((degree + 1) / 2, last / 3))
        indices = [0, *np.linspace(end, last - end, spans - 1), last]
        return cls(np.interp(indices, np.arange(len(points)), points), points, degree)

    @property
    def spans(self) -> int:
        return len(self.breaks) - 1

    @property
    def size(self) -> int:
        return self.spans + self.degree

    def at(self, points: Floats, order: int = 0) -> Sparse:
        """The derivative of each function (columns) at each point (rows)."""
        knots = np.pad(self.breaks, self.degree, mode="edge")
        lowered = knots[order : len(knots) - order]
        inside = np.clip(points, knots[0], knots[-1])
        matrix = BSpline.design_matrix(inside, lowered, self.degree - order, extrapolate=True)
        for taken in reversed(range(order)):
            degree, size = self.degree - taken, self.size - taken
            slope = degree / (knots[self.degree + 1 :][: size - 1] - knots[taken + 1 :][: size - 1])
            matrix = matrix @ sparse.diags_array([-slope, slope], offsets=[0, 1], shape=(size - 1, size))
        return sparse.csr_array(matrix)

    def sampled(self, order: int = 0) -> Sparse:
        """`at` the basis's own points."""
        if order not in self._sampled:
            self._sampled[order] = self.at(self.points, order)
        return self._sampled[order]

    @cached_property
    def _sampled(self) -> dict[int, Sparse]:
        return {}

    @cached_property
    def transposed(self) -> Sparse:
        return self.sampled().T

    @cached_property
    def gram(self) -> Sparse:
        return sparse.csr_array(self.transposed @ self.sampled())

    @cached_property
    def factor(self) -> Floats:
        return banded_factor(self.gram, self.degree)

    def orthonormal(self, array: Floats, axis: int) -> Floats:
        """The coordinates of each line's projection, in an orthonormal basis of the same splines."""
        return from_lines(dtbtrs(self.factor, self.transposed @ lines(array, axis), uplo="L")[0], array, axis)


@dataclass(frozen=True, eq=False)
class Spline:
    """A tensor-product spline: one basis per axis."""

    bases: tuple[Basis, ...]
    coefficients: Floats

    @classmethod
    def fit(cls, bases: Sequence[Basis], values: Floats) -> "Spline":
        """The least-squares spline through values on the bases' points."""
        level = values.mean()  # set aside, so that a large offset costs no digits
        values = values - level
        for axis, basis in enumerate(bases):
            values = solve_along(basis.factor, along(basis.transposed, values, axis), axis)
        return cls(tuple(bases), values + level)

    def sampled(self, orders: Orders | None = None) -> Floats:
        """The spline, or an analytic derivative of it, on the bases' points."""
        orders = orders or (0,) * len(self.bases)
        return across([basis.sampled(n) for basis, n in zip(self.bases, orders, strict=True)], self.coefficients)

    def at(self, grid: Sequence[Floats], orders: Orders | None = None) -> Floats:
        """The same on another grid."""
        orders = orders or (0,) * len(self.bases)
        matrices = [basis.at(points, n) for basis, points, n in zip(self.bases, grid, orders, strict=True)]
        return across(matrices, self.coefficients)


def choose_bases(grid: Sequence[Floats], values: Floats, observed: int, floor: float) -> tuple[Basis, ...]:
    """The bases of least generalised cross-validation error, one axis at a time.

    `observed` counts the values that were measured and not filled in. An error below `floor` earns no more knots.
    """
    centred = values - values.mean()
    total = float(np.sum(centred**2)) + observed * floor**2
    chosen: dict[int, Basis] = {}
    for axis in [*range(values.ndim)] * min(values.ndim, 2):
        reduced = centred
        for other in chosen.keys() - {axis}:
            reduced = chosen[other].orthonormal(reduced, other)
        samples = observed if len(chosen) >= values.ndim - 1 else values.size
        chosen[axis] = _best_basis(grid[axis], reduced, axis, total, samples)
    return tuple(chosen[axis] for axis in range(values.ndim))


def _best_basis(points: Floats, values: Floats, axis: int, total: float, samples: int) -> Basis:
    """Every third resolution is tried, then the neighbours of the best."""

    @cache
    def error(spans: int) -> float:
        kept = Basis.spread(points, spans).orthonormal(values, axis)
        freedom = 1 - 1.15 * kept.size / samples
        return float((total - np.sum(kept**2)) / freedom**2) if freedom > 0.1 else np.inf

    counts = _span_counts(len(points), values.ndim)
    near = counts.index(min(sorted(counts[::-3]), key=error))
    return Basis.spread(points, min(counts[max(near - 2, 0) : near + 3], key=error))


def _span_counts(points: int, axes: int) -> list[int]:
    most = max(1, int(points * (0.7 if axes == 1 else 0.9)) - DEGREE)
    return sorted({round(count) for count in np.geomspace(1, most, 2 + int(np.log(most) / np.log(1.3)))})


def refined(bases: Sequence[Basis], factor: float, observed: int) -> tuple[Basis, ...]:
    """Bases with up to `factor` times the coefficients in all, as far as the samples can carry them."""
    room = min(factor, 0.7 * observed / prod(basis.size for basis in bases))
    growth = max(room, 1.0) ** (1 / len(bases))
    sizes = [min(int(basis.size * growth), int(0.9 * len(basis.points))) for basis in bases]
    return tuple(
        Basis.spread(basis.points, max(basis.spans, size - DEGREE)) for basis, size in zip(bases, sizes, strict=True)
    )
