"""The `narx` family: a polynomial of recent sensor values and its own past estimates, fitted to its free run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from estigen.arrays import Bools, Floats
from estigen.data.recordings import SCORED_FROM
from estigen.families.polynomial.banks import Bank
from estigen.families.polynomial.core import FeatureCore
from estigen.families.polynomial.memory import Memory
from estigen.families.polynomial.narx_data import LoopData, LoopRows, mixing_of
from estigen.families.polynomial.narx_loop import FeedbackLoop, refined
from estigen.families.polynomial.narx_start import linear_start
from estigen.families.polynomial.narx_terms import NarxModel, grow
from estigen.families.polynomial.readout import Feedback, Head, Readout, Terms
from estigen.search.folds import FOLDS, blocks_of, held_out_folds
from estigen.search.objective import RMS, Objective, Score
from estigen.search.problem import HeldOut, Problem, Proposal, Unsuitable
from estigen.search.ties import WIDEST_TIE, beats
from estigen.search.warm_up import measured_warm_up

_SIZES = (2, 7, 15, 30, 60)


@dataclass(frozen=True)
class _Structure:
    """`delays` gives, by signal, a tap that the linear start has besides the first few."""

    bank: Bank
    delays: Mapping[int, int]
    lags: int
    degree: int


def propose_narx(problem: Problem) -> list[Proposal]:
    data = LoopData(problem)
    structures = list(_structures(data))
    # A loop that is told its true start may learn to integrate, and never forget a wrong one. Cold starts teach it to.
    for cold in (False, True):
        proposals: list[Proposal] = []
        best = Score.exact(np.inf)
        for structure in structures:
            fit = _Fit(data, structure, cold)
            # These errors are of the rows that were fitted, where a richer structure has more luck than they show.
            if fit.score.loss * (1 + WIDEST_TIE) < best.loss:
                proposals += fit.proposals(best)
                best = fit.score
        if proposals:
            return proposals
    raise Unsuitable("no model with feedback forgot a wrong start")


def _structures(data: LoopData) -> Iterator[_Structure]:
    """From the plainest on. On a short record, the fewer the candidates, the less the choice among them is luck."""
    degree, delays = data.problem.spec.design.degree, data.dead_times()
    yield _Structure(Bank(lags=tuple(sorted({1, *delays.values()}))), delays, 2, degree or 2)
    lags = {*range(1, int(np.clip(20 // len(data.signals), 2, 12)))}
    lags |= {delay + shift for delay in delays.values() for shift in (-1, 0, 1)}
    yield _Structure(Bank(lags=tuple(sorted(lags)), time_constants=(8, 32, 128)), delays, 4, degree or 3)


class _Fit:
    """One structure's paths of models, one path for each head."""

    def __init__(self, data: LoopData, structure: _Structure, cold: bool) -> None:
        self._cold = cold
        self._data, self._structure, spec = data, structure, data.problem.spec
        self._memory: Memory = structure.bank.memory(spec, data.signals).counting(1)
        affordable = max(spec.design.budget // (2 * data.heads), 2)
        self._most_terms = min(spec.design.max_terms or _SIZES[-1], affordable)
        self._searched = data.rows(data.searched, self._memory, mixing_of(structure.lags), cold)
        self._paths = [self._path(loop) for loop in self._searched.loops]
        truth = np.column_stack([np.where(loop.weights > 0, loop.target, np.nan) for loop in self._searched.loops])
        self._objective = Objective(RMS, truth, blocks_of(data.problem.train, self._searched.rows))
        self.score = self._score([path[-1] for path in self._paths])

    def proposals(self, to_beat: Score) -> Iterator[Proposal]:
        """A few sizes, each clearly better than the last and than `to_beat`."""
        data = self._data
        final = (
            self._searched
            if data.final is data.searched
            else data.rows(data.final, self._memory, mixing_of(self._structure.lags), self._cold)
        )
        fold_paths = self._fold_paths(final) if data.problem.data.cross_validated else []
        for size in sorted({min(size, self._most_terms) for size in _SIZES} | {self._most_terms}):
            models = [_largest(path, size) for path in self._paths]
            if not beats(score := self._score(models), to_beat):
                continue
            runs = [
                refined(loop.run(m.factors, m.coefficients), 3) for loop, m in zip(final.loops, models, strict=True)
            ]
            models = [NarxModel(run.factors, run.coefficients, run.error) for run in runs]
            if all(_recovers(loop, model) for loop, model in zip(self._searched.loops, models, strict=True)):
                to_beat = score
                yield Proposal(self._core(models), self._held_out(final, fold_paths, size) if fold_paths else None)

    def _score(self, models: Sequence[NarxModel]) -> Score:
        return self._objective(_errors(self._searched.loops, models))

    def _path(self, loop: FeedbackLoop) -> list[NarxModel]:
        signals = len(self._data.signals)
        structure, taps = self._structure, enumerate(self._memory.taps, start=1 + signals)
        early = [
            place for place, tap in taps if tap.lag < structure.lags or tap.lag == structure.delays.get(tap.signal)
        ]
        start = linear_start(loop, [*range(1, 1 + signals), *early], structure.degree)
        return grow(start, self._most_terms, self._data.rng)

    def _fold_paths(self, final: LoopRows) -> list[tuple[Bools, list[list[NarxModel]]]]:
        """Each fold among the final rows, with the whole search again without it, which leaves no luck of selection."""
        searched, paths = len(self._searched.rows), []
        for fold in held_out_folds(self._data.problem.data, np.append(self._searched.rows, final.rows)):
            loops = [loop.weighted(1.0 * ~fold[:searched]) for loop in self._searched.loops]
            if fold[:searched].any() and all(np.count_nonzero(loop.weights) >= 2 * FOLDS for loop in loops):
                paths.append((fold[searched:], [self._path(loop) for loop in loops]))
        if not paths:
            raise Unsuitable("the reference has too few values to validate a loop")
        return paths

    def _held_out(
        self, final: LoopRows, fold_paths: Sequence[tuple[Bools, list[list[NarxModel]]]], size: int
    ) -> HeldOut:
        data = self._data
        heads = np.zeros((len(final.rows), data.heads))
        for fold, paths in fold_paths:
            for index, (loop, path) in enumerate(zip(final.cold, paths, strict=True)):
                model = _largest(path, size)
                heads[fold, index] = loop.run(model.factors, model.coefficients).estimates[fold]
        counted = np.any([fold for fold, _ in fold_paths], axis=0)
        counted &= np.any([loop.weights > 0 for loop in final.loops], axis=0)
        rows = final.rows[counted]
        return HeldOut(rows, data.outputs.decode(data.readings.values[rows], heads[counted]))

    @cached_property
    def _starts(self) -> Sequence[FeedbackLoop]:
        return self._data.rows(self._data.starts.spans, self._memory, mixing_of(self._structure.lags)).cold

    def _warm_up(self, models: Sequence[NarxModel]) -> int:
        starts, ages = self._data.starts, self._starts[0].ages
        errors = np.where(np.isnan(self._data.encoded(starts.rows)), np.nan, _errors(self._starts, models))
        return measured_warm_up(errors, np.cumsum(ages == 0) - 1, ages, starts.is_reset)

    def _core(self, models: Sequence[NarxModel]) -> FeatureCore:
        data, features, mixing = self._data, self._memory.size, mixing_of(self._structure.lags)
        blocks: list[Floats] = [np.eye(features)]
        heads = []
        for index, model in enumerate(models):
            lags = max(1, int(model.factors.max()) - features)
            # The loop's variables are the constant, the features and its own past; the read-out has every head's past.
            shift = sum(map(len, blocks[1:]))
            factors = [tuple(v - 1 + shift * (v > features) for v in term if v) for term in model.factors.tolist()]
            start = np.pad(data.static_fit[1:, index], (0, features - len(data.signals)))
            feedback = Feedback(lags=lags, start=start, start_offset=data.static_fit[0, index])
            terms = Terms(factors=tuple(factors), coefficients=tuple(model.coefficients.tolist()))
            heads.append(Head(numerator=terms, limits=data.limits[index], feedback=feedback))
            blocks.append(mixing[:lags, :lags])
        projection = block_diag(*blocks)
        readout = Readout(projection=projection, offsets=np.zeros(len(projection)), heads=tuple(heads))
        settling = self._warm_up(models)
        core = FeatureCore(
            spec=data.problem.spec,
            family="narx",
            memory=self._memory,
            readout=readout,
            outputs=data.outputs,
            warm_up=settling,
            setback=settling,
        ).trimmed()
        warm_up = max(settling, core.memory.span)
        return core.model_copy(update={"warm_up": warm_up, "setback": min(warm_up, max(core.memory.span, SCORED_FROM))})


def _errors(loops: Sequence[FeedbackLoop], models: Sequence[NarxModel]) -> Floats:
    """(rows, heads), of the free runs."""
    pairs = zip(loops, models, strict=True)
    return np.column_stack([loop.run(m.factors, m.coefficients).estimates - loop.target for loop, m in pairs])


def _largest(path: Sequence[NarxModel], terms: int) -> NarxModel:
    """The best model of at most so many terms, or else the smallest."""
    allowed = max(terms + 1, min(len(model.factors) for model in path))
    return min((model for model in path if len(model.factors) <= allowed), key=lambda model: model.error)


def _strays(loop: FeedbackLoop, model: NarxModel, starts: Floats) -> Floats:
    """How far the run moves, in each row, when it starts from other values."""
    usual = loop.run(model.factors, model.coefficients).estimates
    return np.abs(replace(loop, starts=starts).run(model.factors, model.coefficients).estimates - usual)


def _recovers(loop: FeedbackLoop, model: NarxModel) -> bool:
    """Whether the loop comes back from both of its limits. One that latches there would never outlive a glitch."""
    lasts = np.flatnonzero(np.append(loop.ages[1:] == 0, True))
    lasts = lasts[loop.ages[lasts] >= loop.ages.max() // 2]
    strays = [_strays(loop, model, np.full(len(loop.ages), limit))[lasts] for limit in loop.limits]
    return bool(np.max(np.quantile(strays, 0.75, axis=1)) < 0.25 * (loop.limits[1] - loop.limits[0]))
