"""The equations in weak form, linearised about a spline fit and whitened by the noise that they carry.

With y the data, u the fit and F a term, the term's weak value is test(F(u) + F'(u)(y - u)). Smoothing errors cancel
to first order, and the residual r is linear in the noise, so its covariance C is known. r' C^-1 r is the least sum
of squares, in units of the noise, by which the data must move to obey the equations.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from math import comb, prod

import numpy as np
from scipy.linalg import LinAlgError, cholesky_banded
from scipy.linalg.lapack import dtbtrs

from estigen.arrays import Bools, Floats
from estigen.identify.discovery.library import Library
from estigen.identify.discovery.patches import Patch
from estigen.identify.discovery.splines import Orders, Spline
from estigen.identify.discovery.terms import Monomial, Quantity, Term, Values


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The current spline fit of every field on one patch."""

    patch: Patch
    library: Library
    splines: Mapping[str, Spline]

    @classmethod
    def first(cls, patch: Patch, library: Library) -> "Trajectory":
        return cls(patch, library, {name: signal.spline for name, signal in patch.signals.items() if signal.spline})

    def orders(self, by: Sequence[str]) -> Orders:
        return tuple(by.count(axis) for axis in self.library.axes)

    def value(self, variable: Quantity) -> Floats:
        """The variable on the grid; an axis's values broadcast against it."""
        if variable not in self._values:
            self._values[variable] = self._evaluate(variable)
        return self._values[variable]

    def full(self, array: Floats) -> Floats:
        return array if array.shape == self.patch.holes.shape else np.broadcast_to(array, self.patch.holes.shape)

    def departures(self, data: Mapping[str, Floats]) -> Values:
        """By how much each derivative of the data differs from the fit's."""

        @cache
        def departure(variable: Quantity) -> Floats:
            measured = self.patch.form.differentiate(data[variable.name], self.orders(variable.by))
            return measured - self.value(variable)

        return departure

    def tested(self, term: Term, departure: Values | None) -> Floats:
        """The weak value of a term: of the splines, and to first order of the departure from them."""
        outer, inner = term.conservative
        total = inner.value(self.value)
        for variable in inner.variables:
            if departure and variable.name in self.splines:
                total = total + inner.slope(self.value, variable) * departure(variable)
        return self.patch.form.test(self.full(total), self.orders(outer))

    @cached_property
    def _values(self) -> dict[Quantity, Floats]:
        return {}

    def _evaluate(self, variable: Quantity) -> Floats:
        patch, orders = self.patch, self.orders(variable.by)
        if variable.name in self.library.axes:
            return np.meshgrid(*patch.grid, indexing="ij", sparse=True)[self.library.axes.index(variable.name)]
        if variable.name not in self.splines:
            return patch.form.differentiate(patch.signals[variable.name].values, orders)
        spline = self.splines[variable.name]
        return np.ascontiguousarray(
            spline.sampled(orders) if spline.bases == patch.bases else spline.at(patch.grid, orders)
        )


class Linearisation:
    """The whitened residual of given equations on one patch, and how it changes with their coefficients.

    `coefficients` is (equation, term). `slack` is, per equation, the RMS error that it is allowed, and `scales` the
    RMS of its left side.
    """

    def __init__(self, trajectory: Trajectory, coefficients: Floats, slack: float, scales: Floats) -> None:
        self.trajectory = trajectory
        patch, library = trajectory.patch, trajectory.library
        self._data = {name: signal.values for name, signal in patch.signals.items()}
        # Each equation as a sum that should vanish.
        self._sums: list[list[tuple[Term, float]]] = [
            [(Monomial.of(left), 1.0), *((library.terms[k], -row[k]) for k in np.flatnonzero(row))]
            for left, row in zip(library.left_sides, coefficients, strict=True)
        ]
        self._gains = self._noise_gains(np.where(patch.holes, 30.0, slack)[..., None] * scales * np.sqrt(patch.cell))
        self._factor = _factored(patch.form.covariance(self._gains))
        departure = trajectory.departures(self._data)
        residuals = [sum(weight * trajectory.tested(term, departure) for term, weight in row) for row in self._sums]
        self.residual = self._solve(np.stack(residuals, axis=1).reshape(-1, 1))[:, 0]

    def columns(self, chosen: Bools, *, corrected: bool = True) -> Floats:
        """One whitened column for each chosen (equation, term).

        Noise that a column shares with the residual would bias the fit. So columns come from the corrected data or,
        while no equation can correct them, from the splines alone.
        """
        trajectory, form = self.trajectory, self.trajectory.patch.form
        departure = trajectory.departures(self._data | self.corrected(self.least_moves)) if corrected else None
        equations, terms = np.nonzero(chosen)
        tested = {term: trajectory.tested(trajectory.library.terms[term], departure) for term in set(terms)}
        columns = np.zeros((len(terms), form.count, form.equations))
        for column, equation, term in zip(columns, equations, terms, strict=True):
            column[:, equation] = tested[term]
        return self._solve(columns.reshape(len(terms), len(self.residual)).T)

    def corrected(self, moves: Floats) -> dict[str, Floats]:
        """The fields after those moves."""
        signals = self.trajectory.patch.signals
        return {
            name: signals[name].values - signals[name].deviation * moves[..., source]
            for source, name in enumerate(self.trajectory.library.fields)
        }

    def equation_errors(self) -> Floats:
        """The part of the residual that is put down to the equations and not to noise: (grid..., equation)."""
        first = len(self._data)
        allowed = np.diagonal(self._gains[(0,) * len(self.trajectory.patch.grid)][..., first:], axis1=-2, axis2=-1)
        return np.where(self.trajectory.patch.holes[..., None], 0.0, allowed * self.least_moves[..., first:])

    def refitted(self, moves: Floats) -> Trajectory:
        """The splines through the corrected fields."""
        old = self.trajectory
        fitted = {name: Spline.fit(old.patch.bases, values) for name, values in self.corrected(moves).items()}
        return Trajectory(old.patch, old.library, {**old.splines, **fitted})

    @cached_property
    def least_moves(self) -> Floats:
        return self.moves(self.residual)

    def moves(self, residual: Floats) -> Floats:
        """The least change of each source of error, in standard deviations, that cancels a whitened residual."""
        weights, form = self._solve(residual[:, None], "T"), self.trajectory.patch.form
        parts = (np.einsum("...i,...is->...s", form.spread(weights, by), gain) for by, gain in self._gains.items())
        return np.asarray(sum(parts))

    def _solve(self, matrix: Floats, transpose: str = "N") -> Floats:
        return np.asarray(dtbtrs(self._factor, matrix, uplo="L", trans=transpose)[0]) if matrix.size else matrix

    def _noise_gains(self, allowed: Floats) -> dict[Orders, Floats]:
        """How each source of error enters each equation: every signal's noise, then each equation's own slack."""
        trajectory, patch = self.trajectory, self.trajectory.patch
        names, count = list(patch.signals), len(self._sums)
        shape = (*patch.holes.shape, count, len(names) + count)
        gains: dict[Orders, Floats] = {trajectory.orders(()): np.zeros(shape)}
        for equation, row in enumerate(self._sums):
            gains[trajectory.orders(())][..., equation, len(names) + equation] = allowed[..., equation]
            for (outer, variable), slope in self._slopes(row).items():
                # Leibniz: a d^n(e) is the sum over k of (-1)^(n-k) C(n, k) d^k(e d^(n-k) a).
                inner = trajectory.orders(variable.by)
                for kept in product(*(range(order + 1) for order in inner)):
                    moved = tuple(order - k for order, k in zip(inner, kept, strict=True))
                    weight = (-1) ** sum(moved) * prod(map(comb, inner, kept))
                    by = tuple(k + order for k, order in zip(kept, outer, strict=True))
                    if by not in gains:
                        gains[by] = np.zeros(shape)
                    gain = weight * patch.form.differentiate(trajectory.full(slope), moved)
                    gains[by][..., equation, names.index(variable.name)] += (
                        gain * patch.signals[variable.name].deviation
                    )
        return gains

    def _slopes(self, row: Sequence[tuple[Term, float]]) -> dict[tuple[Orders, Quantity], Floats]:
        slopes: dict[tuple[Orders, Quantity], Floats] = {}
        for term, weight in row:
            outer, inner = term.conservative
            for variable in inner.variables:
                if variable.name in self._data:
                    key = (self.trajectory.orders(outer), variable)
                    slopes[key] = slopes.get(key, 0.0) + weight * inner.slope(self.trajectory.value, variable)
        return slopes


def _factored(bands: Floats) -> Floats:
    """The Cholesky factor, with the least ridge that rounding calls for."""
    for ridge in (1e-12, 1e-9, 1e-6):
        bands[0] *= 1 + ridge
        try:
            return np.asarray(cholesky_banded(bands, lower=True, check_finite=False))
        except LinAlgError:
            continue
    raise LinAlgError("the covariance of the weak residual is not positive definite")
