"""A sparse denominator for a rational fit, with a proof that it stays positive on a box.

The numerator is then an ordinary path: `fit_path(data, target, settings, carrier=1 / denominator(data))`.
"""

from dataclasses import dataclass, replace

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.regression.marquardt import NormalEquations, levenberg_marquardt
from estigen.regression.plars.monomials import Polynomial, all_factors, factors_of, powers_of, tabulate, with_constant
from estigen.regression.plars.path import Settings, fit_path
from estigen.regression.stepwise import screened_gains

LEAST_DENOMINATOR = 0.02
"""The least value of a denominator on its box, at whose origin it is one."""

_MOST_TERMS = 12
_MOST_CANDIDATES = 400
_ROWS = 2000
_WORTHWHILE = 0.9


@dataclass(frozen=True)
class Denominator:
    """A polynomial, and a positive number that it does not fall below on the box that it was fitted for."""

    polynomial: Polynomial
    floor: float

    def __call__(self, data: Floats) -> Floats:
        """The values on (rows, variables), held at the floor where the data leave the box."""
        return np.maximum(self.polynomial(data), self.floor)


def monomial_ranges(powers: Ints, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The exact least and greatest value of each monomial on the box."""
    least, greatest = np.ones(len(powers)), np.ones(len(powers))
    for exponents, first, last in zip(powers.T, low, high, strict=True):
        extremes = np.array([first, last, np.clip(0.0, first, last)])[:, None] ** exponents
        products = np.vstack([least * extremes, greatest * extremes])
        least, greatest = products.min(axis=0), products.max(axis=0)
    return least, greatest


def lower_bound(polynomial: Polynomial, low: Floats, high: Floats) -> float:
    """A value that the polynomial cannot fall below on the box: the sum of its terms' least values."""
    ends = polynomial.coefficients * np.array(monomial_ranges(polynomial.powers, low, high))
    return polynomial.intercept + float(ends.min(axis=0).sum())


def fit_denominator(data: Floats, target: Floats, low: Floats, high: Floats, settings: Settings) -> Denominator | None:
    """A linear or quadratic `q` under which a sparse `p / q` fits best, or None if `p` alone does as well.

    `data` is (rows, variables), centred somewhere inside the box from `low` to `high`. Numerators, selected by plars
    within `settings`, alternate with Levenberg-Marquardt steps on both polynomials, which never leave the denominators
    whose `lower_bound` is at least `LEAST_DENOMINATOR`.
    """
    rows = np.random.default_rng(settings.seed).permutation(len(data))[:_ROWS]
    data, target = data[rows], target[rows]
    variables = data.shape[1]
    degree = 2 if variables * (variables + 3) // 2 <= _MOST_CANDIDATES else 1
    powers = powers_of(all_factors(variables, degree)[1:], variables)
    table = tabulate(with_constant(data), factors_of(powers))
    ranges = np.array(monomial_ranges(powers, low, high))
    weights: Floats = np.zeros(len(powers))
    # A rich numerator imitates the division and hides the denominator, so numerators start small.
    for numerator_degree, terms in ((1, 8), (2, 16), (settings.degree, 30)):
        limits = replace(
            settings, degree=min(numerator_degree, settings.degree), max_terms=min(terms, settings.max_terms)
        )
        numerator = fit_path(data, target, limits, 1 / (1 + weights @ table))[-1]
        own = np.vstack([np.ones(len(data)), tabulate(with_constant(data), factors_of(numerator.powers))])
        quotient = _Quotient(own, table, ranges, target)
        weights = quotient.improve(weights)
    used = np.flatnonzero(weights)
    plain = fit_path(data, target, replace(limits, max_terms=len(numerator) + len(used) + 1))
    if not used.size or quotient.error(weights) / len(data) > _WORTHWHILE * plain.errors[-1]:
        return None
    polynomial = Polynomial(powers[used], weights[used], 1.0)
    return Denominator(polynomial, lower_bound(polynomial, low, high))


@dataclass(frozen=True)
class _Quotient:
    """`target ~ (a @ above) / (1 + weights @ below)`, with the best `a` for each `weights`."""

    above: Floats
    below: Floats
    ranges: Floats
    target: Floats

    def improve(self, weights: Floats) -> Floats:
        """Add the denominator's terms one at a time while they pay, then drop those that no longer do."""
        bar = 1 + max(0.01, 25 / len(self.target))
        rounding = 1e-22 * float(self.target @ self.target)
        weights = self._descend(weights, np.flatnonzero(weights))
        while len(used := np.flatnonzero(weights)) < _MOST_TERMS:
            trial = self._descend(weights, np.append(used, self._best_addition(weights)))
            if self.error(trial) * bar + rounding >= self.error(weights):
                break
            weights = trial
        for term in np.flatnonzero(weights):
            trial = np.where(np.arange(len(weights)) == term, 0.0, weights)
            trial = self._descend(trial, np.flatnonzero(trial), steps=2)
            if self.error(trial) < self.error(weights) * bar + rounding:
                weights = trial
        return weights

    def error(self, weights: Floats) -> float:
        residual = _unexplained(self.target[None], self.above / (1 + weights @ self.below))
        return float(np.sum(residual**2))

    def _linearised(self, weights: Floats, terms: Ints) -> tuple[Floats, Floats]:
        """The residual, and the fit's slopes by the given weights less what the numerator can make up for."""
        divisor = 1 + weights @ self.below
        columns = self.above / divisor
        residual = _unexplained(self.target[None], columns)[0]
        return residual, _unexplained(self.below[terms] * ((residual - self.target) / divisor), columns)

    def _best_addition(self, weights: Floats) -> int:
        residual, slopes = self._linearised(weights, np.arange(len(weights)))
        gains = screened_gains(slopes[weights != 0].T, slopes.T, residual)
        return int(np.argmax(np.where(weights == 0, gains, -1)))

    def _descend(self, weights: Floats, terms: Ints, steps: int = 6) -> Floats:
        def linearised(at: Floats) -> NormalEquations[Floats]:
            residual, slopes = self._linearised(at, terms)
            error = float(residual @ residual)
            return NormalEquations(
                slopes @ slopes.T, slopes @ residual, lambda trial: error if trial is at else self.error(trial)
            )

        def moved(at: Floats, step: Floats) -> Floats:
            return self._feasible(at + np.bincount(terms, step, len(at)))

        return levenberg_marquardt(weights, linearised, moved, steps)

    def _feasible(self, weights: Floats) -> Floats:
        """The weights, with those that can lower the denominator shrunk until its bound holds."""
        dips = np.minimum((weights * self.ranges).min(axis=0), 0)
        room = 1 - LEAST_DENOMINATOR
        return np.where(dips < 0, weights * room / max(-dips.sum(), room), weights)


def _unexplained(targets: Floats, columns: Floats) -> Floats:
    """The residuals of least squares, for arrays with the rows along their second axis."""
    gram = columns @ columns.T
    gram[np.diag_indices_from(gram)] *= 1 + 1e-13
    gram[np.diag_indices_from(gram)] += 1e-300
    return targets - np.linalg.solve(gram, columns @ targets.T).T @ columns
