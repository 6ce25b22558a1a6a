"""One memory and one kind of variables, fitted at every size and judged on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from estigen.arrays import Bools, Floats
from estigen.families.polynomial.memory import Memory
from estigen.families.polynomial.readout import Head, Readout, Tracker
from estigen.families.polynomial.samples import Samples
from estigen.families.polynomial.tracking import Drift
from estigen.families.polynomial.variables import HeadFit, Learner, Style, Variables, mean_head
from estigen.search.frontier import unbeaten
from estigen.search.objective import Criterion, Score

_COST_RATIO = 1.25
_CLOSE = 1.3
_UNAVERAGED = 1.1
"""Held-out errors are those of single fits. A fit that cannot be averaged over the folds must beat them by this."""


@dataclass(frozen=True)
class Option:
    """One way to compute a head: the mean of `members`, each a style and the most that it may cost, perhaps tracked.

    `estimates` are held out, for the judged rows.
    """

    members: tuple[tuple[Style, float], ...]
    operations: float
    score: Score
    estimates: Floats
    tracker: Tracker | None = None

    @property
    def loss(self) -> float:
        return float(self.score.losses[0])

    @property
    def rational(self) -> bool:
        return self.members[0][0].rational


class _Fits:
    """The variables, and on demand the heads, learned from some of the rows."""

    def __init__(self, features: Floats, heads: Floats, rows: Bools, learn: Learner) -> None:
        self._features, self._heads, self._rows = features, heads, rows
        self.variables: Variables = learn(features[rows], heads[rows])
        self._fits: dict[tuple[int, Style], HeadFit] = {}

    def head(self, head: int, style: Style) -> HeadFit:
        if (head, style) not in self._fits:
            variables, target = self.variables, self._heads[self._rows, head]
            carrier = np.ones(len(target)) if variables.carriers is None else variables.carriers[:, head]
            # The heads share the cost of the variables.
            data = variables(self._features[self._rows]), target, carrier, variables.costs / self._heads.shape[1]
            self._fits[head, style] = (
                self.head(head, Style(style.settings)).divided(*data, style.settings)
                if style.rational
                else HeadFit.of(*data, style.settings)
            )
        return self._fits[head, style]


class ReadoutTrial:
    """`options` lists, for each of the first `len(drifts)` heads, the ways to compute it, by rising cost."""

    def __init__(
        self,
        samples: Samples,
        memory: Memory,
        features: Floats,
        learn: Learner,
        styles: Sequence[Style],
        drifts: Sequence[Drift | None],
    ) -> None:
        self.samples, self.memory = samples, memory
        self._features, self._learn = features, learn
        self._folds = [self._fits(split.fitted) for split in samples.splits]
        self._held = [
            fold.variables(features[samples.judged[split.held]])
            for fold, split in zip(self._folds, samples.splits, strict=True)
        ]
        self.options = [self._front(head, styles, drift) for head, drift in enumerate(drifts)]
        del self._held

    @property
    def score(self) -> Score:
        """At the best size."""
        return self.samples.total_score([options[-1].score for options in self.options])

    @property
    def typical_score(self) -> Score:
        """At the best size, by mean absolute errors."""
        best = enumerate(options[-1].estimates for options in self.options)
        return self.samples.total_score([self.samples.score(head, each, Criterion(mean=1)) for head, each in best])

    @property
    def fixed_cost(self) -> float:
        return self._folds[0].variables.fixed_cost

    def readout(self, choice: Sequence[Option], averaged: bool) -> Readout:
        """The chosen options, fitted on all rows where folds took turns.

        With `averaged`, a polynomial is the mean of that fit and the folds', if they share their variables. Which
        terms a short log selects is much a matter of chance, and the mean is steadier than any one selection.
        """
        final, plain = self._final, sum(signal.kind != "product" for signal in self.memory.signals)
        variables = final.variables
        heads = []
        for index, option in enumerate(choice):
            sources = [final, *self._folds] if averaged and self._averageable(option) else [final]
            head = mean_head([(fits.head(index, style), cost) for fits in sources for style, cost in option.members])
            heads.append(self._tracked(index, head, option.tracker, len(variables.offsets)) if option.tracker else head)
        # The plain signals follow the variables, for the trackers' drifts.
        projection = np.vstack([variables.matrix, np.eye(plain, self.memory.size)])
        return Readout(projection=projection, offsets=np.append(variables.offsets, np.zeros(plain)), heads=tuple(heads))

    @cached_property
    def _final(self) -> _Fits:
        return (
            self._fits(np.ones(len(self._features), dtype=bool))
            if self.samples.data.cross_validated
            else self._folds[0]
        )

    def _fits(self, rows: Bools) -> _Fits:
        filled = rows & (self.samples.ages >= self.memory.span)
        return _Fits(self._features, self.samples.heads, filled if filled.sum() >= 4 else rows, self._learn)

    def _averageable(self, option: Option) -> bool:
        """Whether the folds' fits are polynomials in the same variables."""
        return not option.rational and all(fold.variables is self._folds[0].variables for fold in self._folds)

    def _limits(self, head: int) -> tuple[float, float]:
        return self.samples.outputs.limits(head, self.samples.problem.envelope.targets)

    def _tracked(self, index: int, head: Head, tracker: Tracker, first_signal: int) -> Head:
        drift = tracker.drift.renumbered(range(first_signal, first_signal + self.memory.size))
        changes = {"limits": self._limits(index), "tracker": tracker.model_copy(update={"drift": drift})}
        return head.model_copy(update=changes)

    def _front(self, head: int, styles: Sequence[Style], drift: Drift | None) -> list[Option]:
        """The options that no cheaper one beats."""
        by_style = [options for style in styles if (options := self._options(head, style))]
        options = [option for each in by_style for option in each] + self._committee(head, by_style)
        if drift:
            options += self._with_trackers(
                head, [option for option in unbeaten(options, 1.1) if option.operations], drift
            )
        if self.samples.data.cross_validated:
            options = [o if self._averageable(o) else replace(o, score=o.score.scaled(_UNAVERAGED)) for o in options]
        # A view of the estimates would keep those of the beaten options alive.
        return [replace(option, estimates=option.estimates.copy()) for option in unbeaten(options)]

    def _committee(self, head: int, by_style: Sequence[Sequence[Option]]) -> list[Option]:
        """The mean of the best polynomial of each degree, among those that come close to the best of all."""
        best = [min(options, key=lambda option: option.loss) for options in by_style]
        least = min(option.loss for option in best)
        close = [option for option in best if option.loss <= _CLOSE * least and not option.rational]
        if len(close) < 2:
            return []
        estimates = np.mean([option.estimates for option in close], axis=0)
        members, cost = tuple(option.members[0] for option in close), sum(option.operations for option in close)
        return [Option(members, cost, self.samples.score(head, estimates), estimates)]

    def _options(self, head: int, style: Style) -> list[Option]:
        fits = [fold.head(head, style) for fold in self._folds]
        if style.rational and not all(fit.denominator for fit in fits):
            return []
        allowances = _allowances(fits)
        estimates = np.empty((len(allowances), len(self.samples.judged)))
        for fit, values, split in zip(fits, self._held, self.samples.splits, strict=True):
            estimates[:, split.held] = fit.predict(values, [fit.step(allowance) for allowance in allowances]).T
        limits = self._limits(head)
        mapping = 2.0 * np.count_nonzero(self.samples.outputs.matrix[:, head])
        options = []
        for allowance, row in zip(allowances, np.clip(estimates, *limits), strict=True):
            cost = float(np.mean([fit.costs[fit.step(allowance)] for fit in fits]))
            cost += mapping if cost else 0.0
            options.append(Option(((style, allowance),), cost, self.samples.score(head, row), row))
        return options

    def _with_trackers(self, head: int, options: Sequence[Option], drift: Drift) -> list[Option]:
        """The options that a tracker improves.

        A slow tracker's errors are few independent numbers, and some size always scores well by chance. So each gain
        over the untracked error is taken halfway to the typical one.
        """
        truth = self.samples.heads[self.samples.judged, head]
        found = [(option, *best) for option in options if (best := drift.best(option.estimates))]
        before = np.sqrt([np.nanmean((option.estimates - truth) ** 2) for option, _, _ in found])
        scores = [self.samples.score(head, estimates) for _, _, estimates in found]
        gains = np.array([score.loss for score in scores]) / before
        scores = [score.scaled(np.sqrt(np.median(gains) / gain)) for score, gain in zip(scores, gains, strict=True)]
        return [
            replace(
                option, tracker=tracker, operations=option.operations + drift.cost, score=score, estimates=estimates
            )
            for (option, tracker, estimates), score in zip(found, scores, strict=True)
        ]


def _allowances(fits: Sequence[HeadFit]) -> list[float]:
    """Zero, then costs in even ratios from one term to the end of the longest path."""
    allowances, dearest = [0.0], max(float(fit.costs[-1]) for fit in fits)
    allowance = max(float(fit.costs[min(1, len(fit.costs) - 1)]) for fit in fits)
    while allowance < dearest:
        allowances.append(allowance)
        allowance = max(allowance + 2, allowance * _COST_RATIO)
    return [*allowances, dearest] if dearest else allowances
