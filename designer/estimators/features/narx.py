"""The `narx` family: a polynomial of recent sensor values and its own past estimates, fitted to its free run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from estigen.arrays import Floats, Ints
from estigen.estimators.core import Readings
from estigen.estimators.features.banks import Bank, scaled_signals
from estigen.estimators.features.core import FeatureCore
from estigen.estimators.features.memory import Memory
from estigen.estimators.features.narx_loop import Loop, refined
from estigen.estimators.features.narx_start import dead_time, linear_start
from estigen.estimators.features.narx_terms import Model, grow
from estigen.estimators.features.outputs import Outputs
from estigen.estimators.features.readout import Feedback, Head, Readout, Terms
from estigen.estimators.problem import HeldOut, Problem, Proposal, Unsuitable
from estigen.recordings import SCORED_FROM, edges_of, fold_of_row

_FOLDS = 5
_MOST_HEADS = 8
_SEARCH_ROWS, _FINAL_ROWS = 16_000, 100_000
_MANY_STARTS = 12
_LONGEST_DELAY, _MOST_DELAYED = 60, 6
_SIZES = (2, 7, 15, 30, 60)
_WORTH_IT = 0.8
"""A richer structure is pursued if it leaves at most this share of the simpler one's squared error."""


@dataclass(frozen=True)
class _Structure:
    """`delays` gives, by signal, a tap that the linear start has besides the first few."""

    bank: Bank
    delays: Mapping[int, int]
    lags: int
    degree: int


def _mixing(lags: int) -> Floats:
    """The last estimate, then the differences between past ones, which are far less collinear than they are."""
    mixing = np.eye(lags, k=-1) - np.eye(lags)
    mixing[0, 0] = 1.0
    return mixing


@dataclass(frozen=True)
class _Rows:
    """Pieces of the training runs, as one loop for each head: `cold` as in service, and `loops` as they are fitted."""

    rows: Ints
    cold: Sequence[Loop]
    loops: Sequence[Loop]


def propose_narx(problem: Problem) -> list[Proposal]:
    design = _Design(problem)
    proposals, best = [], np.inf
    for structure in _structures(design):
        fit = _Fit(design, structure)
        if fit.error < _WORTH_IT * best:
            proposals += fit.proposals(best)
            best = fit.error
    if not proposals:
        raise Unsuitable("no model with feedback was stable")
    return proposals


def _structures(design: "_Design") -> Iterator[_Structure]:
    """From the plainest on. On a short record, the fewer the candidates, the less the choice among them is luck."""
    degree, delays = design.problem.spec.design.degree, design.dead_times()
    yield _Structure(Bank(lags=tuple(sorted({1, *delays.values()}))), delays, 2, degree or 2)
    lags = {*range(1, int(np.clip(20 // len(design.signals), 2, 12)))}
    lags |= {delay + shift for delay in delays.values() for shift in (-1, 0, 1)}
    yield _Structure(Bank(lags=tuple(sorted(lags)), time_constants=(8, 32, 128)), delays, 4, degree or 3)


class _Design:
    """What every structure shares: the scaling, the heads, and the rows to search on and to finish on."""

    def __init__(self, problem: Problem) -> None:
        self.problem, train = problem, problem.train
        self.rng = np.random.default_rng(problem.spec.seed)
        self.readings: Readings = problem.readings(train)
        self.signals = [signal for signal in scaled_signals(problem.spec, self.readings) if signal.kind != "product"]
        known = np.flatnonzero(np.isfinite(train.targets).any(axis=1))
        self.labelled = known[:: len(known) // _FINAL_ROWS + 1]
        self.outputs = Outputs.of(problem.spec, self.readings.values[self.labelled], train.targets[self.labelled])
        self.heads = self.outputs.matrix.shape[1]
        if self.heads > _MOST_HEADS and problem.spec.design.method == "auto":
            raise Unsuitable(f"it would need a loop for each of {self.heads} outputs")
        # A rare reference needs more rows to say as much.
        stretch = min(len(train.targets) / len(known), 8.0)
        self.searched = self._pieces(int(_SEARCH_ROWS * stretch))
        self.final = self.searched if problem.simulation else self._pieces(int(_FINAL_ROWS * stretch))
        self.folds = fold_of_row(train, _FOLDS).astype(np.int8)
        self.starts = self._static_fit()
        self.limits = [self._limits(head) for head in range(self.heads)]

    def rows(self, pieces: Ints, memory: Memory, mixing: Floats) -> _Rows:
        lengths = np.diff(pieces).ravel()
        ages = np.arange(lengths.sum()) - np.repeat(edges_of(lengths)[:-1], lengths)
        rows = ages + np.repeat(pieces[:, 0], lengths)
        features = memory.at(self.readings, pieces=pieces)
        guesses = self.starts[0] + features[:, : len(self.signals)] @ self.starts[1:]
        scored = ages >= min(SCORED_FROM, lengths.max() // 2)
        cut = lengths.sum() < self.problem.train.edges[-1] and not self.problem.simulation
        if cut:
            # These starts are of our own making, and their transients only blur the fit.
            scored &= ages >= np.repeat(lengths // 8, lengths)
        cold, fitted = [], []
        for head, guess, limits in zip(self.encoded(rows).T, guesses.T, self.limits, strict=True):
            known = np.isfinite(head)
            if np.sum(scored & known) < 4 * _FOLDS:
                raise Unsuitable("the reference has too few values to fit a loop")
            cold.append(Loop(features, ages, guess.copy(), np.nan_to_num(head), 1.0 * (scored & known), mixing, limits))
            # With few starts, the dynamics would be bent to suit their chance errors. So they start at the reference.
            references = head[known][np.minimum(np.cumsum(known) - known, known.sum() - 1)]
            fitted.append(replace(cold[-1], starts=references) if cut or len(pieces) < _MANY_STARTS else cold[-1])
        return _Rows(rows, cold, fitted)

    def dead_times(self) -> dict[int, int]:
        """By signal, the delay in samples of those that act on a head only after a while."""
        lags = range(2, _LONGEST_DELAY + 1)
        memory = Bank(lags=(1, *lags)).memory(self.problem.spec, self.signals[:_MOST_DELAYED])
        count = len(memory.signals)
        taps = 1 + count + np.arange(len(memory.taps)).reshape(count, -1)
        inputs, delays = [*range(1, 1 + count), *taps[:, 0].tolist()], {}
        for loop in self.rows(self.searched, memory, _mixing(2)).loops:
            for signal in range(count):
                if (found := dead_time(loop, inputs, taps[signal, 1:].tolist())) is not None:
                    delays[signal] = lags[found]
        return delays

    def _static_fit(self) -> Floats:
        """(1 + signals, heads): the best linear guess from one sample, which is all that a reset leaves."""
        signals = Memory(signals=tuple(self.signals)).counting(0).at(self.readings, self.labelled)
        table, fits = np.column_stack([np.ones(len(signals)), signals]), []
        for head in self.encoded(self.labelled).T:
            known = table[np.isfinite(head)]
            gram = known.T @ known + 1e-3 * len(known) * np.eye(known.shape[1])
            fits.append(np.linalg.solve(gram, head[np.isfinite(head)] @ known))
        return np.column_stack(fits)

    def _pieces(self, most: int) -> Ints:
        """(first row, end row) of whole runs, or of evenly spread parts of them where there are too many rows."""
        edges = self.problem.train.edges
        pieces = np.column_stack([edges[:-1], edges[1:]])
        if edges[-1] > most:
            cuts = [
                np.linspace(first, end, (end - first) * _FOLDS // most + 2).astype(np.int64) for first, end in pieces
            ]
            pieces = np.vstack([np.column_stack([cut[:-1], cut[1:]]) for cut in cuts])
            count = max(_FOLDS, len(pieces) * most // int(edges[-1]))
            pieces = pieces[np.unique(np.linspace(0, len(pieces) - 1, count).round().astype(np.int64))]
        if self.problem.simulation:
            # The estimator may be reset while the plant runs.
            pieces[2::3, 0] += (np.diff(pieces[2::3]).ravel() * self.rng.uniform(0, 0.5, len(pieces[2::3]))).astype(int)
        return pieces

    def encoded(self, rows: Ints) -> Floats:
        return self.outputs.encode(self.readings.values[rows], self.problem.train.targets[rows])

    def _limits(self, head: int) -> tuple[float, float]:
        """The bounds, or the level at which the reference itself saturates, as that of a tank that overflows."""
        low, high = self.outputs.limits(head, self.problem.envelope.targets)
        values = self.encoded(self.labelled)[:, head]
        values = values[np.isfinite(values)]

        def saturates(level: float) -> bool:
            near = np.abs(values - level) / (np.ptp(values) or 1.0)
            return bool(np.sum(near < 1e-3) >= max(0.02 * len(values), 10, 3 * np.sum((near > 1e-3) & (near < 1e-2))))

        least, most = float(values.min()), float(values.max())
        if least == most:
            return low, high
        return max(low, least) if saturates(least) else low, min(high, most) if saturates(most) else high


class _Fit:
    """One structure's paths of models, one path for each head."""

    def __init__(self, design: _Design, structure: _Structure) -> None:
        self._design, self._structure, spec = design, structure, design.problem.spec
        self._memory: Memory = structure.bank.memory(spec, design.signals).counting(1)
        affordable = max(spec.design.budget // (2 * design.heads), 2)
        self._most_terms = min(spec.design.max_terms or _SIZES[-1], affordable)
        self._searched = design.rows(design.searched, self._memory, _mixing(structure.lags))
        self._paths = [self._path(loop) for loop in self._searched.loops]
        self.error = _mean_error([path[-1] for path in self._paths])

    def proposals(self, to_beat: float) -> Iterator[Proposal]:
        """A few sizes, each clearly better than the last and than the error `to_beat`."""
        design = self._design
        final = (
            self._searched
            if design.final is design.searched
            else design.rows(design.final, self._memory, _mixing(self._structure.lags))
        )
        fold_paths = {} if design.problem.simulation else self._fold_paths()
        for size in sorted({min(size, self._most_terms) for size in _SIZES} | {self._most_terms}):
            models = [_largest(path, size) for path in self._paths]
            if (error := _mean_error(models)) > 0.96 * to_beat:
                continue
            runs = [
                refined(loop.run(m.factors, m.coefficients), 3) for loop, m in zip(final.loops, models, strict=True)
            ]
            models = [Model(run.factors, run.coefficients, run.error) for run in runs]
            if all(_recovers(loop, model) for loop, model in zip(self._searched.loops, models, strict=True)):
                to_beat = error
                yield Proposal(self._core(models), self._held_out(final, fold_paths, size) if fold_paths else None)

    def _path(self, loop: Loop) -> list[Model]:
        signals = len(self._design.signals)
        structure, taps = self._structure, enumerate(self._memory.taps, start=1 + signals)
        early = [
            place for place, tap in taps if tap.lag < structure.lags or tap.lag == structure.delays.get(tap.signal)
        ]
        start = linear_start(loop, [*range(1, 1 + signals), *early], structure.degree)
        return grow(start, self._most_terms, self._design.rng)

    def _fold_paths(self) -> dict[int, list[list[Model]]]:
        """The whole search again without each fold, so that its error is free of the luck of selection too."""
        folds, paths = self._design.folds[self._searched.rows], {}
        for fold in np.unique(folds).tolist():
            loops = [loop.weighted((folds != fold).astype(np.float64)) for loop in self._searched.loops]
            if all(np.count_nonzero(loop.weights) >= 2 * _FOLDS for loop in loops):
                paths[fold] = [self._path(loop) for loop in loops]
        if not paths:
            raise Unsuitable("the reference has too few values to validate a loop")
        return paths

    def _held_out(self, final: _Rows, fold_paths: dict[int, list[list[Model]]], size: int) -> HeldOut:
        design = self._design
        folds, heads = design.folds[final.rows], np.zeros((len(final.rows), design.heads))
        for fold, paths in fold_paths.items():
            for index, (loop, path) in enumerate(zip(final.cold, paths, strict=True)):
                model = _largest(path, size)
                heads[folds == fold, index] = loop.run(model.factors, model.coefficients).estimates[folds == fold]
        counted = np.isin(folds, list(fold_paths)) & np.any([loop.weights > 0 for loop in final.loops], axis=0)
        rows = final.rows[counted]
        return HeldOut(rows, design.outputs.decode(design.readings.values[rows], heads[counted]))

    def _core(self, models: Sequence[Model]) -> FeatureCore:
        design, features, mixing = self._design, self._memory.size, _mixing(self._structure.lags)
        blocks, heads = [np.eye(features)], []
        for index, model in enumerate(models):
            lags = max(1, int(model.factors.max()) - features)
            # The loop's variables are the constant, the features and its own past; the read-out has every head's past.
            shift = sum(map(len, blocks[1:]))
            factors = [tuple(v - 1 + shift * (v > features) for v in term if v) for term in model.factors.tolist()]
            start = np.pad(design.starts[1:, index], (0, features - len(design.signals)))
            feedback = Feedback(lags=lags, start=start, start_offset=design.starts[0, index])
            terms = Terms(factors=tuple(factors), coefficients=tuple(model.coefficients.tolist()))
            heads.append(Head(numerator=terms, limits=design.limits[index], feedback=feedback))
            blocks.append(mixing[:lags, :lags])
        projection = block_diag(*blocks)
        readout = Readout(projection=projection, offsets=np.zeros(len(projection)), heads=tuple(heads))
        settling = max(_settling(loop, model) for loop, model in zip(self._searched.cold, models, strict=True))
        core = FeatureCore(
            spec=design.problem.spec,
            family="narx",
            memory=self._memory,
            readout=readout,
            outputs=design.outputs,
            warm_up=settling,
            setback=settling,
        ).trimmed()
        warm_up = max(settling, core.memory.span)
        return core.model_copy(update={"warm_up": warm_up, "setback": min(warm_up, max(core.memory.span, SCORED_FROM))})


def _mean_error(models: Sequence[Model]) -> float:
    return float(np.exp(np.mean([np.log(model.error + 1e-9) for model in models])))


def _largest(path: Sequence[Model], terms: int) -> Model:
    """The best model of at most so many terms, or else the smallest."""
    allowed = max(terms + 1, min(len(model.factors) for model in path))
    return min((model for model in path if len(model.factors) <= allowed), key=lambda model: model.error)


def _strays(loop: Loop, model: Model, starts: Floats) -> Floats:
    """How far the run moves, in each row, when it starts from other values."""
    usual = loop.run(model.factors, model.coefficients).estimates
    return np.abs(replace(loop, starts=starts).run(model.factors, model.coefficients).estimates - usual)


def _recovers(loop: Loop, model: Model) -> bool:
    """Whether the loop comes back from both of its limits. One that latches there would never outlive a glitch."""
    lasts = np.flatnonzero(np.append(loop.ages[1:] == 0, True))
    lasts = lasts[loop.ages[lasts] >= loop.ages.max() // 2]
    strays = [_strays(loop, model, np.full(len(loop.ages), limit))[lasts] for limit in loop.limits]
    return bool(np.max(np.quantile(strays, 0.75, axis=1)) < 0.25 * (loop.limits[1] - loop.limits[0]))


def _settling(loop: Loop, model: Model) -> int:
    """The samples after which the usual error of a start is forgotten: below the model's own, or 2 % of what it was."""
    known = loop.weights > 0
    offset = float(np.sqrt(np.mean((loop.target - loop.starts)[known] ** 2)))
    strays = _strays(loop, model, loop.starts + offset)
    by_age = np.sqrt(np.bincount(loop.ages, strays**2) / np.bincount(loop.ages))
    return 1 + int(np.flatnonzero(by_age > max(np.sqrt(model.error / known.sum()), 0.02 * offset)).max(initial=0))
