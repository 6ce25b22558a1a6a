"""A polynomial that is fed its own past values: its free run, and the least squares of that run's error."""

from dataclasses import dataclass, replace

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.codegen.jit import compiled
from estigen.regression.marquardt import NormalEquations, levenberg_marquardt

_STRESS, _MOST_AMPLIFICATION = 1.5, 8.0
_PRIOR = 0.5
"""How much of the target's deviation a quadratic term is expected to explain. Each further degree halves it."""


@dataclass(frozen=True)
class FeedbackLoop:
    """Runs of `y[k] = clip(p(1, features[k], mixing @ (y[k-1], y[k-2], ...)), *limits)`.

    `ages` counts the samples of each run, and a run's past is the value of `starts` in its first row. `weights`
    multiply the errors, and are zero where `target` does not count.
    """

    features: Floats
    ages: Ints
    starts: Floats
    target: Floats
    weights: Floats
    mixing: Floats
    limits: tuple[float, float]

    @property
    def first_fed_back(self) -> int:
        return 1 + int(self.features.shape[1])

    @property
    def variables(self) -> int:
        return self.first_fed_back + len(self.mixing)

    def weighted(self, weights: Floats) -> "FeedbackLoop":
        return replace(self, weights=self.weights * weights)

    def run(self, factors: Ints, coefficients: Floats) -> "FreeRun":
        """`factors` is (terms, degree): the variables that each term multiplies, where variable 0 is the constant."""
        values = np.empty((len(self.ages), self.variables))
        values[:, 0], values[:, 1 : self.first_fed_back] = 1.0, self.features
        estimates, slopes = np.empty(len(values)), np.empty((len(values), 1 + len(self.mixing)))
        factors, coefficients = np.ascontiguousarray(factors), np.ascontiguousarray(coefficients)
        _run(values, self.ages, factors, coefficients, self.mixing, *self.limits, self.starts, estimates, slopes)
        return FreeRun(self, factors, coefficients, estimates, (self.target - estimates) * self.weights, values, slopes)


@dataclass(frozen=True)
class FreeRun:
    """A model and its run. `slopes` has, for each row, whether it is within the limits, then dy[k]/dy[k-j]."""

    loop: FeedbackLoop
    factors: Ints
    coefficients: Floats
    estimates: Floats
    residuals: Floats
    values: Floats
    slopes: Floats

    @property
    def error(self) -> float:
        return float(self.residuals @ self.residuals)

    def effects(self, factors: Ints, rows: slice = slice(None)) -> Floats:
        """How the weighted run moves with the coefficient of each term, in the model or not: (rows, terms)."""
        values = self.values[rows]
        effects = np.empty((len(values), len(factors)))
        _effects(values, self.loop.ages[rows], np.ascontiguousarray(factors), self.slopes[rows], effects)
        # An unstable stretch has effects without bound; they say nothing of a step of any useful size.
        np.clip(np.nan_to_num(effects, copy=False), -1e30, 1e30, out=effects)
        effects *= self.loop.weights[rows, None]
        return effects

    def shrinkage(self, factors: Ints) -> Floats:
        """Each term's ridge, as a share of its squared effects: the noise over what a term is expected to add.

        Free-run errors are correlated, so the noise is taken from sums over blocks. A short or noisy record then
        shrinks its higher terms, which extrapolate worst, and a long clean one does not.
        """
        weight = float(self.loop.weights @ self.loop.weights)
        sums = np.add.reduceat(self.residuals, np.arange(0, len(self.residuals), len(self.residuals) // 20 + 1))
        degrees = np.count_nonzero(factors, axis=1)
        share: Floats = float(sums @ sums) / weight**2 / _PRIOR**2 * 4.0 ** (degrees - 2)
        weights: Floats = np.where(degrees > 1, share, 0.0) + 1e-12
        return weights


def fragile(run: FreeRun) -> bool:
    """Whether inputs somewhat larger than it was fitted to bring the loop near instability: then errors pile up."""
    loop = replace(run.loop, weights=np.ones(len(run.estimates)))
    stressed = replace(loop, features=_STRESS * loop.features).run(run.factors, run.coefficients)
    constant = np.zeros((1, run.factors.shape[1]), dtype=np.int64)
    usual = np.quantile(np.abs(replace(run, loop=loop).effects(constant)), 0.99)
    return bool(np.abs(stressed.effects(constant)).max() > _MOST_AMPLIFICATION * usual)


def refined(run: FreeRun, steps: int) -> FreeRun:
    """Levenberg-Marquardt steps on the free-run error. A step that makes the loop unstable is simply a bad step."""
    shrinkage = run.shrinkage(run.factors)

    def linearised(at: FreeRun) -> NormalEquations[FreeRun]:
        effects = at.effects(at.factors)
        gram = effects.T @ effects
        ridge = shrinkage * gram.diagonal()
        return NormalEquations(
            gram + np.diag(ridge),
            effects.T @ at.residuals - ridge * at.coefficients,
            lambda trial: trial.error + float(ridge @ trial.coefficients**2),
        )

    return levenberg_marquardt(run, linearised, lambda at, step: at.loop.run(at.factors, at.coefficients + step), steps)


@compiled
def _run(
    values: Floats,
    ages: Ints,
    factors: Ints,
    coefficients: Floats,
    mixing: Floats,
    low: float,
    high: float,
    starts: Floats,
    estimates: Floats,
    slopes: Floats,
) -> None:
    lags, degree = len(mixing), factors.shape[1]
    first = values.shape[1] - lags
    for k in range(len(values)):
        for j in range(lags + 1):
            slopes[k, j] = 0.0
        for i in range(lags):
            mixed = 0.0
            for j in range(lags):
                mixed += mixing[i, j] * (estimates[k - 1 - j] if j < ages[k] else starts[k - ages[k]])
            values[k, first + i] = mixed
        total = 0.0
        for term in range(len(coefficients)):
            product = coefficients[term]
            for place in range(degree):
                product *= values[k, factors[term, place]]
                if factors[term, place] >= first:
                    slope = coefficients[term]
                    for other in range(degree):
                        if other != place:
                            slope *= values[k, factors[term, other]]
                    for j in range(lags):
                        slopes[k, 1 + j] += slope * mixing[factors[term, place] - first, j]
            total += product
        if low < total < high:
            estimates[k], slopes[k, 0] = total, 1.0
        else:
            estimates[k] = high if total >= high else low


@compiled
def _effects(values: Floats, ages: Ints, factors: Ints, slopes: Floats, effects: Floats) -> None:
    for k in range(len(values)):
        row, free = effects[k], slopes[k, 0]
        for term in range(len(factors)):
            product = free
            for place in range(factors.shape[1]):
                product *= values[k, np.uint64(factors[term, place])]
            row[term] = product
        for j in range(1, slopes.shape[1]):
            if free and j <= ages[k] and j <= k:
                earlier, slope = effects[k - j], slopes[k, j]
                for term in range(len(row)):
                    row[term] += slope * earlier[term]
