"""The rows, starts and limits that `narx` models are fitted with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.data.recordings import SCORED_FROM, edges_of, rows_of
from estigen.families.polynomial.banks import Bank, scaled_signals
from estigen.families.polynomial.memory import Memory
from estigen.families.polynomial.narx_loop import FeedbackLoop
from estigen.families.polynomial.narx_start import dead_time
from estigen.families.polynomial.outputs import Outputs
from estigen.search.core import Readings
from estigen.search.folds import FOLDS
from estigen.search.problem import Problem, Unsuitable
from estigen.search.resets import FEWEST_RESETS, Starts, reset_spans

_MOST_HEADS = 8
_SEARCH_ROWS, _FINAL_ROWS = 16_000, 100_000
_MANY_STARTS = 12
_LONGEST_DELAY, _MOST_DELAYED = 60, 6


def mixing_of(lags: int) -> Floats:
    """The last estimate, then the differences between past ones, which are far less collinear than they are."""
    mixing = np.eye(lags, k=-1) - np.eye(lags)
    mixing[0, 0] = 1.0
    return mixing


@dataclass(frozen=True)
class LoopRows:
    """Pieces of the training runs, as one loop for each head: `cold` as in service, and `loops` as they are fitted."""

    rows: Ints
    cold: Sequence[FeedbackLoop]
    loops: Sequence[FeedbackLoop]


class LoopData:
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
        self.searched = self._with_resets(self._pieces(int(_SEARCH_ROWS * stretch)))
        pieces = self._pieces(int(_FINAL_ROWS * stretch))
        self.final = self._with_resets(pieces) if problem.data.cross_validated else self.searched
        # The warm-up is measured on these, which draw from a stream of their own.
        longest = min(int(np.diff(pieces).max()) // 2 + 1, int(_FINAL_ROWS * stretch) // FEWEST_RESETS)
        resets = reset_spans(train, FEWEST_RESETS, np.random.default_rng(problem.spec.seed), longest)
        self.starts = Starts(train, np.vstack([pieces, resets]), len(pieces))
        self.static_fit = self._static_fit()
        self.limits = [self._limits(head) for head in range(self.heads)]

    def rows(self, pieces: Ints, memory: Memory, mixing: Floats, always_cold: bool = False) -> LoopRows:
        lengths = np.diff(pieces).ravel()
        ages = np.arange(lengths.sum()) - np.repeat(edges_of(lengths)[:-1], lengths)
        rows = rows_of(pieces)
        features = memory.at(self.readings, pieces=pieces)
        guesses = self.static_fit[0] + features[:, : len(self.signals)] @ self.static_fit[1:]
        scored = ages >= min(SCORED_FROM, lengths.max() // 2)
        cut = lengths.sum() < self.problem.train.edges[-1] and not self.problem.data.starts_cold
        if cut:
            # These starts are of our own making, and their transients only blur the fit.
            scored &= ages >= np.repeat(lengths // 8, lengths)
        cold, fitted = [], []
        for head, guess, limits in zip(self.encoded(rows).T, guesses.T, self.limits, strict=True):
            known = np.isfinite(head)
            if np.sum(scored & known) < 4 * FOLDS:
                raise Unsuitable("the reference has too few values to fit a loop")
            cold.append(
                FeedbackLoop(features, ages, guess.copy(), np.nan_to_num(head), 1.0 * (scored & known), mixing, limits)
            )
            # With few starts, the dynamics would be bent to suit their chance errors. So they start at the reference.
            references = head[known][np.minimum(np.cumsum(known) - known, known.sum() - 1)]
            fitted.append(replace(cold[-1], starts=references) if cut or len(pieces) < _MANY_STARTS else cold[-1])
        return LoopRows(rows, cold, cold if always_cold else fitted)

    def dead_times(self) -> dict[int, int]:
        """By signal, the delay in samples of those that act on a head only after a while."""
        lags = range(2, _LONGEST_DELAY + 1)
        memory = Bank(lags=(1, *lags)).memory(self.problem.spec, self.signals[:_MOST_DELAYED])
        count = len(memory.signals)
        taps = 1 + count + np.arange(len(memory.taps)).reshape(count, -1)
        inputs, delays = [*range(1, 1 + count), *taps[:, 0].tolist()], {}
        for loop in self.rows(self.searched, memory, mixing_of(2)).loops:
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
        train = self.problem.train
        edges, pieces = train.edges, train.spans
        if edges[-1] > most:
            cuts = [
                np.linspace(first, end, (end - first) * FOLDS // most + 2).astype(np.int64) for first, end in pieces
            ]
            pieces = np.vstack([np.column_stack([cut[:-1], cut[1:]]) for cut in cuts])
            count = max(FOLDS, len(pieces) * most // int(edges[-1]))
            pieces = pieces[np.unique(np.linspace(0, len(pieces) - 1, count).round().astype(np.int64))]
        return pieces

    def _with_resets(self, pieces: Ints) -> Ints:
        """The estimator may be reset while the plant runs. Where no run shows that, every third piece starts late."""
        pieces = pieces.copy()
        if self.problem.data.starts_cold and len(pieces) > 2:
            late = self.problem.train.between(pieces[2::3])
            pieces[2::3, 0] += reset_spans(late, len(late), self.rng)[:, 0] - late.edges[:-1]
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
