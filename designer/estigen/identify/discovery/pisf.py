"""Physics-informed spline fitting (PISF): splines and coefficients fitted together, as the equations tighten."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from estigen.arrays import Bools, Floats
from estigen.identify.discovery.library import Library
from estigen.identify.discovery.terms import Monomial
from estigen.identify.discovery.weak import Linearisation, Trajectory
from estigen.regression.subsets import MisfitScore, Subset, SubsetProblem

MOST_TERMS = 12  # in one equation


@dataclass(frozen=True)
class Setting:
    """What stays fixed while equations are compared."""

    library: Library
    scales: Floats  # the RMS of each left side
    sizes: Floats  # the RMS of each term
    prices: Floats  # per (equation, term): the score that it must earn
    freedom: int  # the number of weak residuals
    refit: bool  # whether the splines follow the equations

    @property
    def criterion(self) -> MisfitScore:
        # The margin covers chance, and the error of the estimated noise level.
        return MisfitScore(1.05 * self.freedom + 4 * np.sqrt(2 * self.freedom))


@dataclass(frozen=True, eq=False)
class Fit:
    """Equations and the splines that go with them. `slack` is the error allowed, as a share of each left side."""

    setting: Setting
    trajectories: Sequence[Trajectory]
    coefficients: Floats
    slack: float
    promised: Sequence[Floats] = ()  # per patch, the moves of the data that the step to this fit counted on

    @property
    def support(self) -> Bools:
        return np.asarray(self.coefficients != 0)

    def __str__(self) -> str:
        terms = self.setting.library.terms
        return "; ".join(", ".join(str(terms[k].expression) for k in np.flatnonzero(row)) for row in self.support)

    @cached_property
    def parts(self) -> list[Linearisation]:
        return [Linearisation(each, self.coefficients, self.slack, self.setting.scales) for each in self.trajectories]

    @cached_property
    def misfit(self) -> float:
        return float(sum(part.residual @ part.residual for part in self.parts))

    @property
    def excess(self) -> float:
        """The part of the misfit that noise cannot account for."""
        return max(self.misfit - self.setting.criterion.expected, 0.0)

    @cached_property
    def drift(self) -> float:
        """How far the fit is from standing still, as a sum of squares. A misfit is only true at rest."""
        pairs = zip(self.parts, self.promised, strict=False)
        return float(sum(np.sum((part.least_moves - promised) ** 2) for part, promised in pairs))

    @property
    def score(self) -> float:
        return float(self.setting.criterion(self.misfit + self.drift) + self.setting.prices[self.support].sum())

    def shares(self, *, own: bool = False) -> Floats:
        """Each term's RMS as a share of its left side's. With `own`, only what no other term could supply."""
        library, result = self.setting.library, np.zeros(self.support.shape)
        for equation, left in enumerate(library.left_sides):
            chosen = np.flatnonzero(self.support[equation])
            terms = [Monomial.of(left), *(library.terms[index] for index in chosen)]
            values = np.vstack(
                [np.column_stack([each.tested(term, None) for term in terms]) for each in self.trajectories]
            )
            parts = values[:, 1:] * self.coefficients[equation, chosen] / np.linalg.norm(values[:, 0])
            sizes = 1 / np.linalg.norm(np.linalg.pinv(parts), axis=1) if own else np.linalg.norm(parts, axis=0)
            result[equation, chosen] = sizes
        return result

    def lead(self, other: "Fit") -> float:
        """By how much this fit is better than another of the same slack.

        An equation's free modes absorb noise, and two equations may absorb different noise. So a gain in misfit
        counts in full only when it is as large as the distance between the two solutions (Vuong's test). Further terms
        earn no more than the sparser fit predicts for them (Rao's score test), which that noise cannot sway.
        """
        if self.support.sum() < other.support.sum():
            return -other.lead(self)
        prices, criterion = self.setting.prices, self.setting.criterion
        saving = float(prices[other.support].sum() - prices[self.support].sum())
        pairs = zip(self.parts, other.parts, strict=True)
        distance = sum(float(np.sum((mine.least_moves - theirs.least_moves) ** 2)) for mine, theirs in pairs)
        raw = abs(other.misfit - self.misfit)
        gain = other.score - self.score - saving
        gain -= float(criterion(other.misfit) - criterion(self.misfit)) * max(
            0.0, 1 - 1.5 * raw / max(2 * distance - raw, 1e-9)
        )
        near = other.misfit + other.drift < 1.5 * self.misfit  # from further off, the prediction is no guide
        if near and self.support.sum() > other.support.sum() and saving + gain > 0:
            expansion = Expansion(other, self.support | other.support)
            predicted = criterion(expansion.misfit(other.support)) - criterion(expansion.misfit(expansion.offered))
            gain = min(gain, float(predicted) + other.drift)
        return saving + gain

    def converged(self, steps: int, tolerance: float = 0.5, hopeless: float = np.inf) -> "Fit":
        """Gauss-Newton steps on splines and coefficients, with the terms fixed. A `hopeless` score ends them."""
        fit = best = self
        for step in range(steps):
            at_rest = fit.drift < tolerance * max(1.0, 10 * fit.misfit / self.setting.freedom - 10)
            if (at_rest and (step or fit.promised)) or (step > 1 and best.score > hopeless):
                break
            fit = Expansion(fit, fit.support).step(fit.support)
            best = fit if not step else min(fit, best, key=lambda each: each.score)
        return best


class Expansion:
    """The misfit near a fit, as a linear least-squares problem in the coefficients of the `offered` terms."""

    def __init__(self, fit: Fit, offered: Bools) -> None:
        self.fit, self.offered = fit, offered
        corrected = fit.setting.refit and bool(fit.support.any())
        self._columns = [part.columns(offered, corrected=corrected) for part in fit.parts]
        blocks = [np.column_stack([a, part.residual]) for a, part in zip(self._columns, fit.parts, strict=True)]
        triangle = _triangle(np.vstack([_triangle(block) for block in blocks]))
        self._lengths = np.maximum(np.linalg.norm(triangle[:, :-1], axis=0), np.finfo(float).tiny)
        self._design = triangle[:, :-1] / self._lengths
        self._target = triangle[:, -1] + triangle[:, :-1] @ fit.coefficients[offered]

    def regression(self, equation: int, support: Bools) -> SubsetProblem:
        """The choice of one equation's terms, while the other equations keep theirs and refit their coefficients."""
        own = np.nonzero(self.offered)[0] == equation
        others = self._design[:, support[self.offered] & ~own]
        triangle = _triangle(np.column_stack([others, self._design[:, own], self._target]))
        free = triangle[others.shape[1] :, others.shape[1] :]
        setting = self.fit.setting
        return SubsetProblem(
            free[:, :-1], free[:, -1], setting.prices[equation, self.offered[equation]], setting.criterion, MOST_TERMS
        )

    def sizes(self, equation: int) -> Floats:
        """For each column of that regression, the share of the left side that a unit coefficient gives."""
        setting, own = self.fit.setting, np.nonzero(self.offered)[0] == equation
        return np.asarray(setting.sizes[self.offered[equation]] / setting.scales[equation] / self._lengths[own])

    def subset(self, equation: int, support: Bools) -> Subset:
        """An equation's terms as columns of its `regression`."""
        return frozenset(map(int, np.flatnonzero(support[equation, self.offered[equation]])))

    def with_subset(self, equation: int, support: Bools, subset: Subset) -> Bools:
        """The support with one equation's terms replaced."""
        changed = support.copy()
        changed[equation] = False
        changed[equation, np.flatnonzero(self.offered[equation])[sorted(subset)]] = True
        return changed

    def solve(self, support: Bools) -> Floats:
        chosen = support[self.offered]
        coefficients = np.zeros(support.shape)
        solution = np.linalg.lstsq(self._design[:, chosen], self._target, rcond=1e-12)[0]
        coefficients[support] = solution / self._lengths[chosen]
        return coefficients

    def misfit(self, support: Bools) -> float:
        """The misfit predicted for those terms."""
        return float(np.sum((self._target - self._design @ (self.solve(support)[self.offered] * self._lengths)) ** 2))

    def covariance(self, support: Bools) -> Floats:
        """The inverse of the reduced Hessian: the covariance of those terms' coefficients, if only noise is left."""
        chosen = support[self.offered]
        inverse = np.linalg.pinv(self._design[:, chosen], rcond=1e-12) / self._lengths[chosen, None]
        return np.asarray(inverse @ inverse.T)

    def step(self, support: Bools, slack: float | None = None) -> Fit:
        """One Gauss-Newton step to the given terms."""
        fit, coefficients = self.fit, self.solve(support)
        if not fit.setting.refit:
            return Fit(fit.setting, fit.trajectories, coefficients, slack or fit.slack)
        change = (coefficients - fit.coefficients)[self.offered]
        moves = [part.moves(part.residual - a @ change) for part, a in zip(fit.parts, self._columns, strict=True)]
        trajectories = [part.refitted(move) for part, move in zip(fit.parts, moves, strict=True)]
        return Fit(fit.setting, trajectories, coefficients, slack or fit.slack, moves)


def _triangle(matrix: Floats) -> Floats:
    """The square R of a QR factorisation. Normal equations would lose the digits that tell look-alikes apart."""
    rows = qr(matrix, mode="raw", check_finite=False)[1]
    return np.asarray(np.pad(rows, ((0, matrix.shape[1] - len(rows)), (0, 0))))
