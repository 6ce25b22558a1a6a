"""Choosing few columns of a whitened linear problem: elimination, swaps and a beam search."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Floats

Subset = frozenset[int]

MOST_TERMS = 12  # in one equation
_BEAM = 24
_DEPENDENT = 1e-18  # the squared length below which a unit column has nothing of its own


@dataclass(frozen=True)
class Criterion:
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
class Regression:
    """`target` is to be explained by few of the `columns`, which have unit length before any are projected out."""

    columns: Floats
    target: Floats
    prices: Floats
    criterion: Criterion

    def solve(self, subset: Iterable[int]) -> Floats:
        """Least-squares coefficients in the order given."""
        return np.asarray(np.linalg.lstsq(self.columns[:, list(subset)], self.target, rcond=1e-12)[0])

    def misfit(self, subset: Iterable[int]) -> float:
        chosen = sorted(subset)
        return float(np.sum((self.target - self.columns[:, chosen] @ self.solve(chosen)) ** 2))

    def score(self, subset: Subset) -> float:
        return float(self.criterion(self.misfit(subset)) + self.prices[sorted(subset)].sum())

    def additions(self, subset: Subset) -> Floats:
        """The score of the subset with each other column added."""
        chosen = sorted(subset)
        basis = np.linalg.qr(self.columns[:, chosen])[0]
        columns, target = (array - basis @ (basis.T @ array) for array in (self.columns, self.target))
        scores: Floats = self.criterion(_misfits(columns, target)) + self.prices + self.prices[chosen].sum()
        scores[chosen] = np.inf
        return scores


def _misfits(columns: Floats, target: Floats) -> Floats:
    """The misfit after fitting each single column; batched over leading axes."""
    lengths = np.einsum("...rc,...rc->...c", columns, columns)
    gains = np.einsum("...r,...rc->...c", target, columns) ** 2 / np.where(lengths > _DEPENDENT, lengths, np.inf)
    return np.asarray(np.maximum(np.sum(target**2, axis=-1, keepdims=True) - gains, 0.0))


def eliminate(problem: Regression, subset: Subset) -> Subset:
    """Sequential elimination: remove the least significant term and refit, and return the best subset on the way."""
    path = [subset]
    while subset:
        chosen = sorted(subset)
        inverse = np.linalg.pinv(problem.columns[:, chosen], rcond=1e-12)
        harm = (inverse @ problem.target) ** 2 / np.maximum(np.sum(inverse**2, axis=1), _DEPENDENT)
        subset -= {chosen[int(np.argmin(harm / problem.prices[chosen]))]}
        path.append(subset)
    return min((subset for subset in path if len(subset) <= MOST_TERMS), key=problem.score)


def neighbours(problem: Regression, subset: Subset) -> dict[Subset, float]:
    """The scores of the subsets one removal away, and of the best few that are one addition or one swap away."""
    smaller = [subset - {term} for term in sorted(subset)]
    scores = {base: problem.score(base) for base in smaller}
    for base in [*smaller, subset] if len(subset) < MOST_TERMS else smaller:
        added = problem.additions(base)
        scores |= {base | {int(term)}: float(added[term]) for term in np.argsort(added)[:4] if term not in base}
    return scores


def improve(problem: Regression, subset: Subset) -> dict[Subset, float]:
    """Add, remove and swap terms while that lowers the score. Returns every subset scored."""
    scores = {subset: problem.score(subset)}
    while True:
        scores = neighbours(problem, subset) | scores
        best = min(scores, key=scores.__getitem__)
        if best == subset:
            return scores
        subset = best


def beam_search(problem: Regression) -> dict[Subset, float]:
    """The best subsets of each size, grown a term at a time from many of the size before."""
    subsets: list[Subset] = [frozenset()]
    columns, targets, paid = problem.columns[None], problem.target[None], np.zeros(1)
    scores = {subsets[0]: problem.score(subsets[0])}
    lowest = float(problem.criterion(problem.misfit(range(len(problem.prices)))))
    for size in range(1, min(MOST_TERMS, len(problem.prices)) + 1):
        if lowest + size * problem.prices.min() > min(scores.values()) + 10:
            break
        grown = problem.criterion(_misfits(columns, targets)) + problem.prices + paid[:, None]
        picks: dict[Subset, tuple[int, int]] = {}
        for flat in np.argsort(grown, axis=None, kind="stable"):
            parent, term = divmod(int(flat), grown.shape[1])
            if term not in subsets[parent]:
                picks.setdefault(subsets[parent] | {term}, (parent, term))
            if len(picks) == _BEAM:
                break
        scores |= {subset: float(grown[pick]) for subset, pick in picks.items()}
        subsets, (parents, terms) = list(picks), np.array(list(picks.values())).T
        new = columns[parents, :, terms]
        lengths = np.sum(new**2, axis=1, keepdims=True)
        new = new / np.sqrt(np.where(lengths > _DEPENDENT, lengths, np.inf))
        columns, targets, paid = columns[parents], targets[parents], paid[parents] + problem.prices[terms]
        columns = columns - new[:, :, None] * (new[:, None, :] @ columns)
        targets = targets - new * np.sum(new * targets, axis=1, keepdims=True)
    return scores
