"""Test functions of the weak form, their derivatives, and the banded covariance of anything tested with them."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from math import prod
from operator import iadd

import numpy as np
from scipy import sparse

from estigen.arrays import Floats, Ints
from estigen.identify.discovery.splines import Basis, Orders, Sparse, across, along
from estigen.model.differences import difference_weights

STENCIL = 9


def difference_matrix(points: Floats, order: int, width: int = STENCIL) -> Sparse:
    """Differentiation by the polynomial through the nearest `width` points, which may be uneven."""
    count = len(points)
    columns = np.clip(np.arange(count) - width // 2, 0, count - width)[:, None] + np.arange(width)
    offsets = points[columns] - points[:, None]
    step = np.ptp(offsets, axis=1, keepdims=True) / (width - 1)
    weights = difference_weights(offsets / step, order) / step**order
    return sparse.csr_array((weights.ravel(), columns.ravel(), np.arange(count + 1) * width), shape=(count, count))


class AxisTests:
    """B-spline test functions along one axis, which vanish at its ends to the order of the highest derivative."""

    def __init__(self, points: Floats, spacing: float, highest_order: int) -> None:
        self.points = points
        spans = max(round((len(points) - 1) / spacing), highest_order)
        basis = Basis.spread(np.arange(len(points), dtype=float), spans, highest_order + 2)
        self._tests = {0: sparse.csr_array(basis.transposed)[highest_order : basis.size - highest_order]}
        self._differences: dict[int, Sparse] = {}
        self._products: dict[tuple[int, int, bool], Sparse] = {}
        self.count = int(self._tests[0].shape[0])

    def difference(self, order: int) -> Sparse:
        if order not in self._differences:
            self._differences[order] = difference_matrix(self.points, order)
        return self._differences[order]

    def tests(self, order: int) -> Sparse:
        """Row k gives test function k's weighted sum of a signal's derivative."""
        if order not in self._tests:
            self._tests[order] = self._tests[0] @ self.difference(order)
        return self._tests[order]

    def pairs(self, lower: bool) -> tuple[Ints, Ints]:
        """The pairs of test functions that share samples; with `lower`, each pair once."""
        rows, columns = self._overlaps
        return (rows[rows >= columns], columns[rows >= columns]) if lower else (rows, columns)

    def products(self, left: int, right: int, lower: bool) -> Sparse:
        """For each of `pairs`, the pointwise product of a derivative of the one with a derivative of the other."""
        if (left, right, lower) not in self._products:
            rows, columns = self.pairs(lower)
            product = self.tests(left)[rows].multiply(self.tests(right)[columns])
            self._products[left, right, lower] = sparse.csr_array(product)
        return self._products[left, right, lower]

    @cached_property
    def _overlaps(self) -> tuple[Ints, Ints]:
        reach = abs(self._tests[0]) @ (abs(self.difference(1)) + sparse.eye_array(len(self.points)))
        shared = (reach @ reach.T).tocoo()
        return shared.row.astype(np.int64), shared.col.astype(np.int64)


class WeakForm:
    """Tensor products of test functions, applied to several equations at once.

    Residuals are ordered with the longest axis outermost and the equation innermost, which keeps the band of their
    covariance narrow. Time and memory then grow linearly with that axis.
    """

    def __init__(self, axes: Sequence[AxisTests], equations: int) -> None:
        self.axes, self.equations = tuple(axes), equations
        self._nesting = sorted(range(len(axes)), key=lambda axis: -axes[axis].count)
        self.count = prod(axis.count for axis in axes)

    def differentiate(self, array: Floats, orders: Orders) -> Floats:
        for position, (axis, order) in enumerate(zip(self.axes, orders, strict=True)):
            if order:
                array = along(axis.difference(order), array, position)
        return array

    def test(self, array: Floats, orders: Orders) -> Floats:
        """Every test function applied to a derivative of the array, as a vector."""
        tested = across([axis.tests(order) for axis, order in zip(self.axes, orders, strict=True)], array)
        return tested.transpose(self._nesting).ravel()

    def spread(self, weights: Floats, orders: Orders) -> Floats:
        """The adjoint of `test`: from one weight per residual to an array (grid..., equation)."""
        nested = weights.reshape(*(self.axes[axis].count for axis in self._nesting), self.equations)
        array = nested.transpose(*np.argsort(self._nesting), len(self.axes))
        return across([axis.tests(order).T for axis, order in zip(self.axes, orders, strict=True)], array)

    def covariance(self, gains: Mapping[Orders, Floats]) -> Floats:
        """The lower band, in LAPACK's storage, of the covariance of sum(test(gain @ noise, orders)).

        Each gain has the shape (grid..., equation, source), and the sources are white with unit variance.
        """
        entries = self._contracted(gains, [(left, right) for left in gains for right in gains], len(self.axes) - 1)
        kept, places, width = self._layout
        bands = np.zeros((self.count * self.equations, width))
        bands.ravel()[places] = entries.ravel()[kept]
        return bands.T

    def _contracted(self, gains: Mapping[Orders, Floats], pairs: Sequence[tuple[Orders, Orders]], depth: int) -> Floats:
        """Sum over the grid one axis at a time. Pairs with the same derivatives along an axis share that work."""
        if depth < 0:
            ((left, right),) = pairs
            if self.equations == 1:
                return np.asarray(np.einsum("...is,...js->...ij", gains[left], gains[right]))
            return gains[left] @ gains[right].swapaxes(-1, -2)
        axis = self._nesting[depth]
        groups: dict[tuple[int, int], list[tuple[Orders, Orders]]] = {}
        for left, right in pairs:
            groups.setdefault((left[axis], right[axis]), []).append((left, right))
        parts = (
            along(self.axes[axis].products(*orders, depth == 0), self._contracted(gains, group, depth - 1), axis)
            for orders, group in groups.items()
        )
        return reduce(iadd, parts)

    @cached_property
    def _layout(self) -> tuple[Ints, Ints, int]:
        """Which contracted entries lie in the lower band, where they go, and the band's width."""
        rank = len(self.axes) + 2
        rows = np.arange(self.equations).reshape(-1, 1)
        columns = np.arange(self.equations).reshape(1, -1)
        stride = self.equations
        for axis in reversed(self._nesting):
            shape = [-1 if position == axis else 1 for position in range(rank)]
            pair_rows, pair_columns = self.axes[axis].pairs(axis == self._nesting[0])
            rows, columns = rows + stride * pair_rows.reshape(shape), columns + stride * pair_columns.reshape(shape)
            stride *= self.axes[axis].count
        offsets = rows - columns
        width = int(offsets.max()) + 1
        kept = np.flatnonzero(offsets >= 0)
        return kept, (columns * width + offsets).ravel()[kept], width
