"""Finds the few combinations of the features in which the heads are simple polynomials.

Filters of one sensor are nearly collinear, so they are whitened. A rough polynomial then shows in which directions the
heads vary, and Levenberg-Marquardt steps refine those directions together with the polynomials' coefficients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.families.polynomial.variables import Variables
from estigen.regression.marquardt import NormalEquations, levenberg_marquardt
from estigen.regression.plars import Polynomial, Settings, fit_path
from estigen.regression.plars.monomials import factors_of, tabulate, with_constant
from estigen.regression.stepwise import Stepwise

_LEAST_VARIANCE = 1e-7
"""Amplifying a component with less would amplify float32's rounding to a sizeable share of the error."""

_PILOT_COMPONENTS = 28
_MOST_HEADS = 6
_STEPS = (5, 4)


def whitening(features: Floats) -> Floats:
    """(features, components): to the principal components that vary enough, the largest first, at unit variance."""
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(features.T)))
    kept = np.arange(len(variances))[::-1][: max(1, np.count_nonzero(variances > _LEAST_VARIANCE))]
    return np.asarray(directions[:, kept] / np.sqrt(variances[kept].clip(_LEAST_VARIANCE)))


def principal_components(features: Floats, heads: Floats) -> Variables:
    """The leading whitened components: a quick way to see what a bank of filters holds."""
    matrix = whitening(features).T[:_PILOT_COMPONENTS]
    return Variables(matrix, -matrix @ features.mean(axis=0), np.zeros(len(matrix)))


@dataclass(frozen=True)
class Projection:
    """Learns `count` variables from at most `most_features` features, for polynomials within `settings`.

    `importance` weighs the heads, given their mean squared errors. With `robust`, rows with large errors count less.
    """

    count: int
    most_features: int
    feature_costs: Floats
    settings: Settings
    importance: Callable[[Floats], Floats]
    robust: bool

    def __call__(self, features: Floats, heads: Floats) -> Variables:
        means, step = features.mean(axis=0), -(-len(features) // self.settings.max_rows)
        centred, known = features[::step] - means, np.isfinite(heads[::step, :_MOST_HEADS].T)
        targets, carriers = np.nan_to_num(heads[::step, :_MOST_HEADS].T), known.astype(np.float64)
        matrix, sensitivity = self._pilot(centred, targets, carriers)
        kept: Ints = np.arange(len(means))
        for steps, share, negligible in zip(_STEPS, (0.4, 0.8), (0.0, 0.004), strict=True):
            kept, matrix = _pruned(centred, kept, matrix, sensitivity, self.most_features, negligible)
            settings = replace(self.settings, max_terms=max(4, int(share * self.settings.max_terms)), max_rounds=4)
            polynomials = _fitted(centred[:, kept] @ matrix, targets, carriers, settings)
            matrix, polynomials = self._refined(centred[:, kept], matrix, polynomials, targets, carriers, steps)
            variables = centred[:, kept] @ matrix
            errors = _errors(variables, polynomials, targets, known.astype(np.float64))
            sensitivity = _sensitivity([p.gradient(variables) for p in polynomials], self._weights(errors, carriers))
            carriers = known * self._carriers(errors)
        full = np.zeros((matrix.shape[1], len(means)))
        full[:, kept] = matrix.T / (variables.std(axis=0)[:, None] + 1e-12)
        all_carriers = np.ones_like(heads)
        every_row = (features[:, kept] - means[kept]) @ matrix
        errors = np.array([p(every_row) for p in polynomials]) - heads[:, :_MOST_HEADS].T
        all_carriers[:, :_MOST_HEADS] = self._carriers(np.nan_to_num(errors)).T
        costs = np.full(len(full), 2.0 * len(kept))
        return Variables(full, -full @ means, costs, float(self.feature_costs[kept].sum()), all_carriers)

    def _pilot(self, centred: Floats, targets: Floats, carriers: Floats) -> tuple[Floats, Floats]:
        """The directions, (features, count), along which a cubic in the leading components varies most."""
        whiten = whitening(centred)
        components = centred @ whiten
        leading = components[:, :_PILOT_COMPONENTS]
        settings = replace(
            self.settings, degree=min(3, self.settings.degree), max_terms=45, max_rows=5000, max_rounds=2
        )
        polynomials = _fitted(leading, targets, carriers, settings)
        errors = _errors(leading, polynomials, targets, carriers)
        # The other components enter by their linear effect.
        slopes = [np.tile(-error @ components / len(error), (len(error), 1)) for error in errors]
        for slope, polynomial in zip(slopes, polynomials, strict=True):
            slope[:, :_PILOT_COMPONENTS] += polynomial.gradient(leading)
        strengths, directions = np.linalg.eigh(_sensitivity(slopes, self._weights(errors, carriers)))
        return whiten @ directions[:, ::-1][:, : self.count], np.diag(strengths[::-1][: self.count])

    def _weights(self, errors: Floats, carriers: Floats) -> Floats:
        return self.importance(np.sum(errors**2, axis=1) / np.maximum(np.count_nonzero(carriers, axis=1), 1))

    def _carriers(self, errors: Floats) -> Floats:
        """The roots of Huber's weights."""
        sizes = np.abs(errors)
        usual = np.array([np.median(row[row > 0]) if row.any() else 1.0 for row in sizes])
        return 1 / np.sqrt(np.maximum(1, sizes / (2.5 * usual[:, None]))) if self.robust else np.ones_like(errors)

    def _refined(
        self,
        centred: Floats,
        matrix: Floats,
        polynomials: list[Polynomial],
        targets: Floats,
        carriers: Floats,
        steps: int,
    ) -> tuple[Floats, list[Polynomial]]:
        """Levenberg-Marquardt steps on the directions and all coefficients, in whitened coordinates."""
        whiten = whitening(centred)
        components = (centred @ whiten).T.astype(np.float32, order="C")
        shared = len(components) * matrix.shape[1]
        errors = _errors(centred @ matrix, polynomials, targets, carriers)
        carriers = carriers * np.sqrt(self._weights(errors, carriers))[:, None]

        def reached(matrix: Floats, polynomials: list[Polynomial]) -> _Projected:
            return _Projected(matrix, polynomials, _errors(centred @ matrix, polynomials, targets, carriers))

        def moved(at: _Projected, step: Floats) -> _Projected:
            turn = whiten @ step[:shared].reshape(matrix.shape[1], -1).T
            return reached(at.matrix + turn, _moved(at.polynomials, step[shared:]))

        def linearised(at: _Projected) -> NormalEquations[_Projected]:
            gram, gradient = _normal_equations(components, centred @ at.matrix, at.polynomials, carriers, at.errors)
            return NormalEquations(gram, -gradient, lambda trial: float(np.sum(trial.errors**2)))

        best = levenberg_marquardt(reached(matrix, polynomials), linearised, moved, steps, damping=1e-3, tolerance=5e-3)
        return best.matrix, best.polynomials


@dataclass(frozen=True)
class _Projected:
    """Directions, the heads' polynomials of them, and the weighted errors that these leave."""

    matrix: Floats
    polynomials: list[Polynomial]
    errors: Floats


def _fitted(variables: Floats, targets: Floats, carriers: Floats, settings: Settings) -> list[Polynomial]:
    nothing = Polynomial(np.zeros((0, variables.shape[1]), dtype=np.int64), np.zeros(0), 0.0)
    return [
        fit_path(variables[rows], (target * carrier)[rows], settings, carrier[rows])[-1]
        if (rows := np.flatnonzero(carrier)).size
        else nothing
        for target, carrier in zip(targets, carriers, strict=True)
    ]


def _errors(variables: Floats, polynomials: Sequence[Polynomial], targets: Floats, carriers: Floats) -> Floats:
    return np.asarray((np.array([polynomial(variables) for polynomial in polynomials]) - targets) * carriers)


def _sensitivity(slopes: Sequence[Floats], weights: Floats) -> Floats:
    """The weighted mean outer product of the heads' gradients: how the error grows when the variables are disturbed."""
    return np.asarray(sum(weight * slope.T @ slope / len(slope) for slope, weight in zip(slopes, weights, strict=True)))


def _pruned(
    centred: Floats, kept: Ints, matrix: Floats, sensitivity: Floats, most: int, negligible: float
) -> tuple[Ints, Floats]:
    """Drop the features that the others best stand in for, down to `most` and while the error hardly grows."""
    gram = np.cov(centred[:, kept].T) + _LEAST_VARIANCE * np.eye(len(kept))
    strengths, directions = np.linalg.eigh(sensitivity)
    weighted = matrix @ directions * np.sqrt(strengths.clip(0))
    fit = Stepwise(gram, np.zeros_like(weighted)).resume(weighted)
    while (count := len(fit.chosen)) > matrix.shape[1] and (count > most or fit.losses().min() < negligible):
        fit.toggle(fit.weakest())
    return kept[fit.chosen], np.linalg.solve(gram[np.ix_(fit.chosen, fit.chosen)], gram[fit.chosen] @ matrix)


def _normal_equations(
    components: Floats, variables: Floats, polynomials: Sequence[Polynomial], carriers: Floats, errors: Floats
) -> tuple[Floats, Floats]:
    """Over the directions, then each polynomial's intercept and coefficients. float32 is enough under damping."""
    shared = variables.shape[1] * len(components)
    size = shared + sum(len(polynomial) + 1 for polynomial in polynomials)
    hessian, gradient, first = np.zeros((size, size)), np.zeros(size), shared
    base = with_constant(variables).astype(np.float32)
    for polynomial, carrier, error in zip(polynomials, carriers, errors, strict=True):
        slopes = np.ascontiguousarray(polynomial.gradient(variables).T * carrier, dtype=np.float32)
        jacobian = np.empty((shared + 1 + len(polynomial), len(error)), dtype=np.float32)
        np.multiply(slopes[:, None], components, out=jacobian[:shared].reshape(len(slopes), len(components), -1))
        jacobian[shared] = carrier
        np.multiply(tabulate(base, factors_of(polynomial.powers)), jacobian[shared], out=jacobian[shared + 1 :])
        places = np.append(np.arange(shared), first + np.arange(len(polynomial) + 1))
        hessian[np.ix_(places, places)] += jacobian @ jacobian.T
        gradient[places] += jacobian @ error.astype(np.float32)
        first += len(polynomial) + 1
    return hessian, gradient


def _moved(polynomials: Sequence[Polynomial], step: Floats) -> list[Polynomial]:
    parts = np.split(step, np.cumsum([len(polynomial) + 1 for polynomial in polynomials])[:-1])
    return [
        Polynomial(polynomial.powers, polynomial.coefficients + part[1:], polynomial.intercept + part[0])
        for polynomial, part in zip(polynomials, parts, strict=True)
    ]
