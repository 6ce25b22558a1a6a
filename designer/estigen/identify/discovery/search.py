"""The search for the terms: select, refit and tighten the equations, until only noise is left or nothing helps."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from estigen.arrays import Bools
from estigen.identify.discovery.library import Library
from estigen.identify.discovery.patches import Patch
from estigen.identify.discovery.pisf import Expansion, Fit, Setting
from estigen.identify.discovery.regression import thresholded_regression
from estigen.identify.discovery.terms import Formula, Monomial, Term
from estigen.identify.discovery.uca import uncorrelated_components
from estigen.identify.discovery.weak import Trajectory
from estigen.regression.subsets import Subset, beam_search, eliminate, improve

log = logging.getLogger(__name__)

# The error allowed to the equations, as a share of their left sides. Loose equations cannot trap the splines.
SLACKS = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)
_TRIALS = (10, 5, 2)  # real fits per round of comparison, by the number of space axes
_CLOSE = 12.0  # a proposal predicted to score within this of the best is worth a real fit


@dataclass(frozen=True)
class Stages:
    """The stages that take part. Leaving one out is for measuring what it gives."""

    srdd: bool = True
    regression: bool = True
    uca: bool = True
    pisf: bool = True
    swaps: bool = True


@dataclass(frozen=True)
class TriedSupport:
    """Terms that were fitted in earnest, and by how much their score lags the best."""

    support: Bools
    lag: float


@dataclass(frozen=True)
class Selection:
    """The best fit, the whole library expanded about it, and the other supports that were fitted with their scores."""

    fit: Fit
    expansion: Expansion
    tried: Sequence[TriedSupport]


def search(patches: Sequence[Patch], library: Library, stages: Stages) -> Selection:
    """Find the terms and coefficients of least score."""
    trajectories = [Trajectory.first(patch, library) for patch in patches]
    offered = library.offered()
    start = Fit(_setting(trajectories, library, stages), trajectories, np.zeros(offered.shape), SLACKS[0])
    fits = []
    if stages.swaps:
        # While the splines are rough, powers of derivatives can imitate much, so the first start does without them.
        # In a field, noise can then speak for a false term too, so that start asks more of every term.
        prices = start.setting.prices * (4 if library.space else 1)
        strict = replace(start, setting=replace(start.setting, prices=prices))
        lean = _tighten(strict, offered & [_is_steady(term) for term in library.terms], stages)
        fits.append(replace(lean, setting=start.setting))
    # A PDE's fits are dear, so one that leaves only noise is not doubted here.
    if not (fits and library.space) or fits[0].excess:
        fits.append(_tighten(start, offered, stages))
    return compare(fits, offered, stages)


def _is_steady(term: Term) -> bool:
    """Whether a term is offered, needs no derivative of the splines, or is as plain as advection."""
    inner = term.conservative[1]
    return isinstance(inner, Formula) or term.complexity <= 2 or not any(factor.by for factor in inner.factors)


def _tighten(fit: Fit, offered: Bools, stages: Stages) -> Fit:
    """Choose the terms afresh at each slack, down to the last or to one that the data clearly refuse."""
    level, repeats = 0, 0
    while True:
        expansion = Expansion(fit, offered)
        support = _select(expansion, fit.support, stages)
        settled = np.array_equal(support, fit.support)
        log.debug("Slack %g: misfit %.4g+%.2g of %d; %s", fit.slack, fit.misfit, fit.drift, fit.setting.freedom, fit)
        refused = fit.misfit > 2 * fit.setting.criterion.expected
        if level == len(SLACKS) - 1 or (refused and (settled or repeats >= 2)):
            return expansion.step(support).converged(8)
        if refused:
            repeats += 1
        else:
            level, repeats = min(level + (2 if settled and level else 1), len(SLACKS) - 1), 0
        fit = expansion.step(support, SLACKS[level])
        if not settled:
            fit = fit.converged(2, tolerance=5.0)


def _setting(trajectories: Sequence[Trajectory], library: Library, stages: Stages) -> Setting:
    patches = [trajectory.patch for trajectory in trajectories]

    def rms(term: Term) -> float:
        values = [each.full(term.value(each.value))[~each.patch.holes] for each in trajectories]
        return float(np.sqrt(np.mean(np.concatenate(values) ** 2)))

    scales, sizes = (np.array([*map(rms, terms)]) for terms in (map(Monomial.of, library.left_sides), library.terms))
    # About one run in a hundred admits a false term by chance. A complex term needs more evidence than a simple one.
    significance = 6 + 2 * np.log(library.offered().sum())
    prices = significance + 1.5 * np.array([term.complexity for term in library.terms])
    prices = np.tile(prices, (len(scales), 1))
    freedom = sum(patch.form.count for patch in patches) * len(library.fields)
    return Setting(library, scales, sizes, prices, freedom, stages.pisf)


def stage_subsets(expansion: Expansion, equation: int, support: Bools, stages: Stages) -> Mapping[str, Subset]:
    """One equation's terms after each of sparse regression, UCA and sequential elimination."""
    problem = expansion.regression(equation, support)
    terms = expansion.fit.setting.library.terms
    complexity = np.array([terms[index].complexity for index in np.flatnonzero(expansion.offered[equation])], float)
    usable = problem.usable
    sparse = thresholded_regression(problem, expansion.sizes(equation), complexity) if stages.regression else usable
    independent = uncorrelated_components(problem, sparse) if stages.uca else sparse
    return {"Sparse regression": sparse, "UCA": independent, "Elimination": eliminate(problem, independent)}


def proposals(expansion: Expansion, equation: int, support: Bools, stages: Stages) -> dict[Subset, float]:
    """Good choices of one equation's terms, with their predicted scores."""
    problem = expansion.regression(equation, support)
    current = expansion.subset(equation, support)
    starts = [current, stage_subsets(expansion, equation, support, stages)["Elimination"]]
    if not stages.swaps:
        return {subset: problem.score(subset) for subset in [*starts, eliminate(problem, current)]}
    scores = beam_search(problem)
    for start in dict.fromkeys([*starts, min(scores, key=scores.__getitem__)]):
        scores |= improve(problem, start)
    return scores


def _select(expansion: Expansion, support: Bools, stages: Stages) -> Bools:
    """The best predicted support, one equation at a time."""
    count = len(support)
    unchanged = 0
    for turn in range(3 * count):
        scores = proposals(expansion, turn % count, support, stages)
        better = expansion.with_subset(turn % count, support, min(scores, key=scores.__getitem__))
        unchanged = unchanged + 1 if np.array_equal(better, support) else 1
        support = better
        if unchanged == count:
            break
    return support


def compare(fits: Sequence[Fit], offered: Bools, stages: Stages, needing: Bools | None = None) -> Selection:
    """Fit the most promising changes of terms in earnest, and move to any that is better.

    With `needing`, only changes that hold one of those terms are tried.
    """
    slack = min(fit.slack for fit in fits)
    fits = [fit if fit.slack == slack else replace(fit, slack=slack).converged(8) for fit in fits]
    fit = fits[0]
    tried = {fit.support.tobytes(): TriedSupport(fit.support, 0.0)}

    def challenge(rival: Fit) -> bool:
        nonlocal fit, tried
        lead = rival.lead(fit)
        log.debug("Lead %.1f: %s", lead, rival)
        tried[rival.support.tobytes()] = TriedSupport(rival.support, -lead)
        if lead > 0:
            fit, tried = rival, {key: TriedSupport(each.support, each.lag + lead) for key, each in tried.items()}
        return lead > 0

    for other in fits[1:]:
        challenge(other)
    trials = _TRIALS[min(len(fit.setting.library.space), 2)]
    for _ in range(12):
        expansion = Expansion(fit, offered)
        fresh = [support for support in _changes(expansion, stages) if support.tobytes() not in tried]
        fresh = [support for support in fresh if needing is None or (support & needing).any()][:trials]
        if not any(challenge(expansion.step(each).converged(8, hopeless=fit.score + 20 * _CLOSE)) for each in fresh):
            return Selection(fit, expansion, list(tried.values()))
    return Selection(fit, Expansion(fit, offered), list(tried.values()))


def _changes(expansion: Expansion, stages: Stages) -> list[Bools]:
    """Supports worth a real fit, the most promising first."""
    support = expansion.fit.support
    close = [(-np.inf, _select(expansion, support, stages))] if len(support) > 1 else []
    sparser, minor = [], support & (expansion.fit.shares(own=True) < 0.3)
    for equation in range(len(support)):
        scores, current = proposals(expansion, equation, support, stages), expansion.subset(equation, support)
        best_of_size = {len(subset): subset for subset in sorted(scores, key=scores.__getitem__, reverse=True)}
        for subset, score in scores.items():
            change = score - scores[current]
            if minor[equation].any() and 0 < len(subset) < len(current) and subset == best_of_size[len(subset)]:
                sparser.append((change, expansion.with_subset(equation, support, subset)))
            if change < 0 or (change < _CLOSE and not subset > current):
                close.append((change, expansion.with_subset(equation, support, subset)))
    if stages.swaps and expansion.fit.setting.library.space:
        close += [(0.0, each) for each in _look_alikes(expansion.fit, expansion.offered)]
    # Predictions hold only near the present fit, and flatter it. So a minor term is tried out whatever they say.
    queues = [[each for _, each in sorted(queue, key=lambda pair: pair[0])] for queue in (sparser, close)]
    alternating = [each for pair in zip_longest(*queues) for each in pair if each is not None]
    return list({each.tobytes(): each for each in alternating}.values())


def _look_alikes(fit: Fit, offered: Bools) -> Iterator[Bools]:
    """Swaps for a term that says nearly the same on the splines.

    Predictions miss these in a field, where the noise in modes that the equations leave free tells any terms apart.
    """
    terms = fit.setting.library.terms
    values = np.vstack([np.column_stack([each.tested(term, None) for term in terms]) for each in fit.trajectories])
    for equation, term in np.argwhere(fit.support):
        others = np.linalg.qr(values[:, fit.support[equation] & (np.arange(len(terms)) != term)])[0]
        own = values - others @ (others.T @ values)
        own /= np.linalg.norm(own, axis=0) + np.finfo(float).tiny
        alike = np.flatnonzero((np.abs(own[:, term] @ own) > 0.99) & offered[equation] & ~fit.support[equation])
        if len(alike):
            swapped = fit.support.copy()
            swapped[equation, [term, alike[np.argmin(fit.setting.prices[equation, alike])]]] = False, True
            yield swapped
