"""The search for the subset of columns with the least score: elimination, exchanges and a beam search."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estigen.arrays import Floats
from estigen.regression.stepwise import Stepwise

Subset = frozenset[int]

_BEAM = 24
_EMPTY = 1e-18  # the squared length below which a column is rounding
_DEPENDENT = 1e-13  # near the limit of a Gram matrix, since precise data tell close look-alikes apart


@dataclass(frozen=True)
class MisfitScore:
    """The score of a misfit (chi-square), to which each term adds its price.

    Up to what noise explains, the score is the misfit, and a term is kept if it is significant. Beyond that, errors
    are systematic and do not average out, so the score grows as a logarithm: a term must remove a share of them.
    """

    expected: float
    independent: float = 60.0  # how many independent errors a systematic misfit is taken to hold

    def __call__(self, misfit: Floats | float) -> Floats:
        excess = np.maximum(misfit - self.expected, 0.0)
        return np.asarray(np.minimum(misfit, self.expected) + self.independent * np.log1p(excess / self.independent))


@dataclass(frozen=True)
class SubsetProblem:
    """`target` is to be explained by at most `most` of the `columns`, (rows, columns), whose lengths are up to one.

    A subset's score is the `criterion` of its misfit, a sum of squares, plus the `prices` of its columns.
    """

    columns: Floats
    target: Floats
    prices: Floats
    criterion: MisfitScore
    most: int

    @cached_property
    def usable(self) -> Subset:
        return frozenset(map(int, np.flatnonzero(np.sum(self.columns**2, axis=0) > _EMPTY)))

    def misfit(self, subset: Iterable[int]) -> float:
        """From the columns themselves, which keep digits that their Gram matrix loses."""
        columns = self.columns[:, sorted(subset)]
        return float(np.sum((self.target - columns @ np.linalg.lstsq(columns, self.target, rcond=1e-12)[0]) ** 2))

    def score(self, subset: Subset) -> float:
        return float(self.criterion(self.misfit(subset)) + self.prices[sorted(subset)].sum())

    def fit(self, subset: Iterable[int]) -> Stepwise:
        """Of columns that depend on each other, it holds the cheapest."""
        return self._no_columns.copy().include(sorted(subset, key=lambda column: (self.prices[column], column)))

    @cached_property
    def _no_columns(self) -> Stepwise:
        columns = self.columns * np.isin(np.arange(len(self.prices)), list(self.usable))
        return Stepwise(columns.T @ columns, self.target @ columns, float(self.target @ self.target), _DEPENDENT)


def eliminate(problem: SubsetProblem, subset: Subset) -> Subset:
    """Backward elimination: drop the column of least loss for its price in turn, and return the best subset met."""
    fit = problem.fit(subset)
    path = [frozenset(map(int, fit.chosen))]
    while path[-1]:
        fit.toggle(weakest := fit.weakest(problem.prices))
        path.append(path[-1] - {weakest})
    return min((subset for subset in path if len(subset) <= problem.most), key=problem.score)


def improve(problem: SubsetProblem, subset: Subset) -> dict[Subset, float]:
    """Add, drop and exchange columns while that lowers the score. Returns every subset scored."""
    scores = {subset: problem.score(subset)}
    while True:
        scores = _neighbours(problem, subset) | scores
        best = min(scores, key=scores.__getitem__)
        if best == subset:
            return scores
        subset = best


def _neighbours(problem: SubsetProblem, subset: Subset) -> dict[Subset, float]:
    """The scores of the subsets one removal away, and of the best few that are one addition or one exchange away."""
    scores = {}
    for base in [*(subset - {column} for column in sorted(subset)), subset]:
        misfit, paid = problem.misfit(base), problem.prices[sorted(base)].sum()
        scores[base] = float(problem.criterion(misfit) + paid)
        if len(base) < problem.most:
            added = problem.criterion(np.maximum(misfit - problem.fit(base).gains(), 0)) + problem.prices + paid
            added[sorted(base)] = np.inf
            scores |= {base | {int(each)}: float(added[each]) for each in np.argsort(added)[:4] if each not in base}
    return scores


def beam_search(problem: SubsetProblem) -> dict[Subset, float]:
    """The best subsets of each size with their scores, grown a column at a time from many of the size before."""
    empty: Subset = frozenset()
    scores = {empty: problem.score(empty)}
    beam: dict[Subset, tuple[Stepwise, list[int]]] = {empty: (problem.fit(empty), [])}
    lowest = float(problem.criterion(problem.misfit(range(len(problem.prices)))))
    for size in range(1, min(problem.most, len(problem.prices)) + 1):
        if not beam or lowest + size * problem.prices.min() > min(scores.values()) + 10:
            break
        subsets, fits = list(beam), [parent.copy().include(added) for parent, added in beam.values()]
        gains, errors = np.array([fit.gains() for fit in fits]), np.array([[fit.error] for fit in fits])
        paid = problem.prices[np.array([fit.chosen for fit in fits])].sum(axis=1, keepdims=True)
        grown = np.where(gains > 0, problem.criterion(np.maximum(errors - gains, 0)) + problem.prices + paid, np.inf)
        beam = {}
        for flat in np.argsort(grown, axis=None, kind="stable")[: np.count_nonzero(gains)]:
            parent, column = divmod(int(flat), grown.shape[1])
            if (subset := subsets[parent] | {column}) not in beam:
                beam[subset], scores[subset] = (fits[parent], [column]), float(grown[parent, column])
            if len(beam) == _BEAM:
                break
    return scores
