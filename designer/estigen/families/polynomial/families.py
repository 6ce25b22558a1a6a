"""The `window` and `filters` families: find a memory by quick fits, then fit it thoroughly in several ways."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import comb, isqrt, sqrt

import numpy as np

from estigen.arrays import Floats
from estigen.families.polynomial.banks import Bank
from estigen.families.polynomial.frontier import proposals
from estigen.families.polynomial.memory import Memory
from estigen.families.polynomial.projection import Projection, principal_components
from estigen.families.polynomial.samples import Samples
from estigen.families.polynomial.tracking import Drift, Integrals
from estigen.families.polynomial.trial import ReadoutTrial
from estigen.families.polynomial.variables import Learner, Style, Variables
from estigen.regression.plars import OperationCost, Settings
from estigen.regression.plars.path import MOST_CANDIDATES
from estigen.search.objective import Score
from estigen.search.problem import Problem, Proposal, Unsuitable
from estigen.search.ties import beats

_log = logging.getLogger(__name__)

_RIDGE = {"float64": 1e-13, "float32": 1e-11, "fixed": 1e-8}
"""Keeps the terms small enough that their rounding stays far below the fit's error."""

_DENSE_DISCOUNT = 0.87
"""A quick fit has too few terms to use a dense bank, so its loss there counts for only this much."""
_SCOUTED_HEADS = 3
_MOST_FEATURES = 2500


def propose_window(problem: Problem) -> list[Proposal]:
    """Polynomials of past samples."""
    _log.info("Fitting polynomials over a window of samples")
    samples = Samples.of(problem, restarts=False)
    designer = _BankDesigner(samples, [None] * samples.heads.shape[1])
    if window := problem.spec.design.window:
        bank = Bank(lags=tuple(range(window.stride, window.span, window.stride)))
    else:
        bank = designer.climb(_windows(samples)).bank
    return proposals("window", designer.trials(bank, _effort(problem, "window")))


def propose_filters(problem: Problem) -> list[Proposal]:
    """Polynomials of a bank of low-pass filters."""
    _log.info("Fitting polynomials over a bank of filters")
    samples = Samples.of(problem, restarts=True, plenty=_effort(problem, "filters") == 2)
    integrals = Integrals.of(samples)
    designer = _BankDesigner(samples, [integrals.drift(head) for head in range(samples.heads.shape[1])])
    ladders = _ladders(samples)
    middle = ladders[len(ladders) // 2]
    products = designer.better(designer.scout(middle), replace(middle, products=True)).bank.products
    # A quick fit cannot use all that a longer or denser bank holds, so that one wins a tie. A longer one needs data
    # that covers all cases, since it can otherwise learn to tell the runs apart.
    representative = problem.data.representative
    best = designer.climb((replace(bank, products=products) for bank in ladders), wins_ties=representative)
    best, denser = designer.scout(best.bank), designer.scout(_denser(best.bank))
    if not beats(best.score, denser.score.scaled(_DENSE_DISCOUNT if representative else 1)):
        best = denser
    best = designer.better(best, replace(best.bank, start="mean"))
    return proposals("filters", designer.trials(best.bank, _effort(problem, "filters")))


def _effort(problem: Problem, family: str) -> int:
    """From 0 to 2, the sizes of projection to try. Little is spent where a Kalman filter will probably win."""
    design = problem.spec.design
    without_kalman = design.arithmetic == "fixed" or design.degree or design.max_terms
    if design.method == family or design.window or (family == "filters" and without_kalman):
        return 2
    return (family == "filters") + (problem.model is None)


def _windows(samples: Samples) -> list[Bank]:
    """The present sample alone, then windows of growing span whose taps thin out with age."""
    spans = [0, *(span for span in (4, 12, 40, 120, 400, 1200, 4000) if span <= samples.typical_length / 4)]
    count = int(np.clip(60 // len(samples.problem.spec.sensors), 4, 14))
    shares = np.linspace(0, 1, count + 1)[1:] ** 1.5
    return [Bank(lags=tuple(sorted(set(np.ceil(span * shares).astype(int).tolist()) - {0}))) for span in spans]


def _ladders(samples: Samples) -> list[Bank]:
    """Banks whose time constants reach further and further back, in at most six even ratios."""
    banks: list[Bank] = []
    horizon = 8.0
    while not banks or horizon <= samples.typical_length / 2:
        count = min(6, 2 + len(banks))
        banks.append(Bank(time_constants=tuple(np.geomspace(2, horizon, count).tolist()), order=2))
        horizon *= 4
    return banks


def _denser(bank: Bank) -> Bank:
    """Cascades of three, which reach as far back with shorter time constants."""
    horizon = max(bank.time_constants)
    time_constants = np.geomspace(min(2, horizon / 6), horizon / 2, len(bank.time_constants))
    return replace(bank, time_constants=tuple(time_constants.tolist()), order=3)


@dataclass(frozen=True)
class _Scouted:
    bank: Bank
    score: Score


@dataclass(frozen=True)
class _BankDesigner:
    samples: Samples
    drifts: Sequence[Drift | None]
    _scouted: dict[Bank, _Scouted] = field(default_factory=dict)

    def climb(self, banks: Iterable[Bank], wins_ties: bool = False) -> _Scouted:
        """The last of ever longer memories that displaces the best before it. Gives up after two do harm."""
        best, setbacks = _Scouted(Bank(), Score.exact(np.inf)), 0
        for bank in banks:
            score = self.scout(bank).score
            setbacks = setbacks + 1 if score.loss > best.score.loss else 0
            if np.isfinite(score.loss) and (not beats(best.score, score) if wins_ties else beats(score, best.score)):
                best = _Scouted(bank, best.score if setbacks else score)
            if setbacks == 2:
                break
        return best

    def better(self, best: _Scouted, bank: Bank) -> _Scouted:
        scouted = self.scout(bank)
        return scouted if beats(scouted.score, best.score) else best

    def trials(self, bank: Bank, effort: int) -> list[ReadoutTrial]:
        """Polynomials of the features themselves, and then of a few combinations of them."""
        memory = self._memory(bank)
        features, design = self.samples.features(memory), self.samples.problem.spec.design
        styles = [Style(settings) for settings in self._direct_settings(memory.size)]
        # A spec that fixes the polynomial's degree or size gets a polynomial.
        if effort and not (design.degree or design.max_terms) and len(self.drifts) <= _SCOUTED_HEADS:
            styles.append(Style(styles[min(1, len(styles) - 1)].settings, rational=True))
        trials = [ReadoutTrial(self.samples, memory, features, _as_they_are(memory), styles, self.drifts)]
        if design.degree != 1 and memory.size > 3:
            for operations in [design.budget, design.budget // 4][:effort]:
                trials += self._projected(memory, features, operations)
        return trials

    def _memory(self, bank: Bank) -> Memory:
        memory = bank.memory(self.samples.problem.spec, self.samples.signals)
        if memory.size > _MOST_FEATURES:
            raise Unsuitable(f"its {memory.size:,} features are past the limit of {_MOST_FEATURES:,}")
        return memory

    def scout(self, bank: Bank) -> _Scouted:
        """The loss of a small, quick fit."""
        if bank not in self._scouted:
            self._scouted[bank] = self._scout(bank)
        return self._scouted[bank]

    def _scout(self, bank: Bank) -> _Scouted:
        memory = bank.memory(self.samples.problem.spec, self.samples.signals)
        if memory.size > _MOST_FEATURES // 4 and (bank.lags or bank.products):
            return _Scouted(bank, Score.exact(np.inf))
        samples, fixed = self.samples, self.samples.problem.spec.design.degree
        whitened = samples.data.representative and memory.size <= 60
        if not samples.data.representative:
            degrees = {_degree(memory.size, highest, 60_000) for highest in (2, 5)}
        else:
            degrees = {_degree(min(memory.size, 28) if whitened else memory.size, 3, 30_000)}
        styles = [
            Style(replace(self._settings(degree, 36 if whitened else 24), max_rows=3500, max_rounds=2))
            for degree in sorted({min(fixed or degree, degree) for degree in degrees})
        ]
        learn = principal_components if whitened else _as_they_are(memory)
        # Without trackers, which would average away errors that another duty cycle turns into a bias.
        drifts = [None] * min(len(self.drifts), _SCOUTED_HEADS)
        trial = ReadoutTrial(samples, memory, samples.features(memory), learn, styles, drifts)
        if samples.data.representative:
            score = trial.typical_score  # a rough fit's few large errors say little about the memory
        else:
            # A log holds few stretches as long as a slow filter's memory, and a fit can learn to tell them apart.
            # So each memory is judged three standard errors on the bad side.
            reach = max([0, *bank.lags, *bank.time_constants])
            score = trial.score.scaled(1 + 3 * sqrt(reach / samples.problem.train.edges[-1]))
        _log.debug("%s scores %.4g", bank, score.loss)
        return _Scouted(bank, score)

    def _settings(self, degree: int, terms: int, operations: float = np.inf) -> Settings:
        """For one head, given the operations for all. The limits in the spec come first."""
        spec, heads = self.samples.problem.spec, len(self.drifts)
        return Settings(
            degree=degree,
            max_terms=min(terms, spec.design.max_terms or terms),
            max_cost=max(40, min(1, 1.5 / heads) * operations),
            cost=OperationCost(),
            ridge=_RIDGE[spec.design.arithmetic],
            max_rows=8000 if self.samples.data.cross_validated else max(10_000, int(0.65 * len(self.samples.rows))),
            seed=spec.seed,
        )

    def _direct_settings(self, variables: int) -> list[Settings]:
        design = self.samples.problem.spec.design
        if design.degree:
            if comb(variables + design.degree, variables) > MOST_CANDIDATES:
                raise Unsuitable(f"degree {design.degree} over {variables} features has too many candidate terms")
            return [self._settings(design.degree, design.max_terms or 300, design.budget)]
        terms = design.max_terms or (80 if self.samples.data.representative else 50)
        degrees = {_degree(variables, 9 if variables <= 4 else 5, 200_000)}
        if not self.samples.data.representative:  # high degrees extrapolate badly
            degrees |= {1, _degree(variables, 2, 200_000), _degree(variables, 3, 200_000)}
        return [self._settings(degree, terms, design.budget) for degree in sorted(degrees)]

    def _projected(self, memory: Memory, features: Floats, operations: int) -> list[ReadoutTrial]:
        """About half of the operations go to the filters and their combinations, and half to the polynomials."""
        design, heads = self.samples.problem.spec.design, len(self.drifts)
        count = min(isqrt(operations // 25), 5 + min(heads, 5), memory.size - 1)
        most_features = min(40, operations // (4 * count + 6))
        if count < 2 or most_features <= count:
            return []
        representative = self.samples.data.representative
        degree = design.degree or (_degree(count, 7, 1000, least=5) if representative else 3)
        terms = min(design.max_terms or (140 if representative else 60), max(8, operations // (4 * heads)))
        settings = self._settings(degree, terms, operations)
        rows = max(6000, int(0.65 * settings.max_rows)) if operations == design.budget else 4000
        rough = replace(settings, max_rows=rows)
        learn = Projection(count, most_features, memory.costs(), rough, self.samples.importance, representative)
        return [ReadoutTrial(self.samples, memory, features, learn, [Style(settings)], self.drifts)]


def _as_they_are(memory: Memory) -> Learner:
    variables = Variables.features_of(memory)
    return lambda features, heads: variables


def _degree(variables: int, highest: int, candidates: int, least: int = 1) -> int:
    """The highest degree, up to `highest`, that has no more than so many candidate terms."""
    return max([least, *(degree for degree in range(1, highest + 1) if comb(variables + degree, degree) <= candidates)])
