"""The rows that a design learns from and is judged on. Their number does not grow with the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.data.dataset import Dataset
from estigen.data.recordings import Recordings, edges_of
from estigen.families.polynomial.banks import scaled_signals
from estigen.families.polynomial.memory import Memory
from estigen.families.polynomial.outputs import Outputs
from estigen.families.polynomial.signals import Signal
from estigen.search.core import Readings
from estigen.search.folds import blocks_of, held_out_folds
from estigen.search.objective import Criterion, Objective, Score
from estigen.search.problem import Problem, Unsuitable
from estigen.search.resets import FEWEST_RESETS, reset_spans

_ROWS, _PLENTY_OF_ROWS, _CROSS_VALIDATED_ROWS = 12_000, 32_000, 60_000
_FEWEST_ROWS = 10


@dataclass(frozen=True)
class Split:
    """`fitted` marks the rows to learn from; `held` marks, among the judged rows, those that then test the fit."""

    fitted: Bools
    held: Bools


@dataclass(frozen=True)
class Samples:
    """Scored rows of `pieces`: the training runs, then runs that start at random times, as after a reset.

    Without the restarts a fit would learn the time from its filters' start-up transient. `rows` counts along the
    pieces, and `sources` are the same rows in the training data. `judged` indexes those that a split holds out: one
    fold, or each in turn where the data is cross-validated.
    """

    problem: Problem
    readings: Readings
    signals: tuple[Signal, ...]
    outputs: Outputs
    first_scored: int
    pieces: Ints
    rows: Ints
    piece_of_row: Ints
    sources: Ints
    heads: Floats
    judged: Ints
    splits: tuple[Split, ...]
    _objectives: dict[tuple[int, Criterion], Objective] = field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, restarts: bool, plenty: bool = False) -> Self:
        train, rng = problem.train, np.random.default_rng(problem.spec.seed)
        first_scored = int(train.sample_of_row[train.scored.argmax()])
        count = _CROSS_VALIDATED_ROWS if problem.data.cross_validated else _PLENTY_OF_ROWS if plenty else _ROWS
        pieces = train.spans
        rows = _draw(train, pieces, first_scored, count, rng)
        known = np.isfinite(train.targets[rows]).sum(axis=0)
        if known.min() < _FEWEST_ROWS:
            name = list(problem.spec.target_columns)[known.argmin()]
            raise Unsuitable(
                f"{name} has a reference in only {known.min()} samples past the first {first_scored} of each run, "
                f"and {_FEWEST_ROWS} are needed"
            )
        if restarts:
            again = _restarts(train, rng)
            rows = np.append(rows, train.edges[-1] + _draw(train, again, first_scored, len(rows) // 3, rng))
            pieces = np.vstack([pieces, again])
        piece_of_row, sources = _locate(pieces, rows)
        readings = problem.readings(train)
        outputs = Outputs.of(problem.spec, readings.values[sources], train.targets[sources])
        heads = outputs.encode(readings.values[sources], train.targets[sources])
        folds = held_out_folds(problem.data, sources)
        judged = np.flatnonzero(np.any(folds, axis=0))
        splits = tuple(Split(~fold, fold[judged]) for fold in folds)
        signals = scaled_signals(problem.spec, readings)
        return cls(
            problem,
            readings,
            signals,
            outputs,
            first_scored,
            pieces,
            rows,
            piece_of_row,
            sources,
            heads,
            judged,
            splits,
        )

    @property
    def data(self) -> Dataset:
        return self.problem.data

    @property
    def typical_length(self) -> int:
        """The length of the run that the middle row belongs to, with the runs in order of length."""
        lengths = np.sort(self.problem.train.lengths)
        return int(lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)])

    @cached_property
    def ages(self) -> Ints:
        return np.asarray(self.sources - self.pieces[self.piece_of_row, 0])

    @cached_property
    def restarted(self) -> Bools:
        """For each judged row."""
        return self.piece_of_row[self.judged] >= len(self.problem.train)

    def features(self, memory: Memory) -> Floats:
        return memory.at(self.readings, self.rows, self.pieces)

    def score(self, head: int, estimates: Floats, criterion: Criterion | None = None) -> Score:
        """Of one head's estimates of the judged rows, in the head's own units."""
        key, truth = (head, criterion or self.problem.criterion), self._judged_heads[head]
        if key not in self._objectives:
            self._objectives[key] = Objective(key[1], truth[:, None], self._blocks, is_reset=self.restarted)
        objective = self._objectives[key]
        return objective(estimates - truth).scaled(objective.scales)

    @cached_property
    def _judged_heads(self) -> Floats:
        return np.ascontiguousarray(self.heads[self.judged].T)

    @cached_property
    def _blocks(self) -> Ints:
        return blocks_of(self.problem.train, self.sources[self.judged])

    @cached_property
    def mode_weights(self) -> Floats:
        return self.outputs.shares()

    def total_loss(self, losses: Sequence[float] | Floats) -> float:
        """Over the leading heads. Separate targets count by their ratios, and modes by their sizes."""
        if self.outputs.modal:
            return float(np.sqrt(self.mode_weights[: len(losses)] @ np.square(losses)))
        return float(np.exp(np.mean(np.log(losses))))

    def total_score(self, scores: Sequence[Score]) -> Score:
        """The score whose loss is the `total_loss` of these."""
        joined = Score.joined(scores)
        return joined.pooled(self.mode_weights[: len(scores)]) if self.outputs.modal else joined

    def importance(self, mean_squares: Floats) -> Floats:
        """For the leading heads, weights under which the sum of their squared errors tracks `total_loss`."""
        weights = self.mode_weights[: len(mean_squares)] if self.outputs.modal else 1 / (mean_squares + 1e-14)
        return np.asarray(weights / (weights @ mean_squares + 1e-14))


def _restarts(train: Recordings, rng: np.random.Generator) -> Ints:
    """Pieces as (first row, end row): of half the runs, or several of each where runs are few."""
    count, rows = max(FEWEST_RESETS, len(train) // 2), int(train.edges[-1])
    return reset_spans(train, count, rng, longest=200 + min(2 * rows, 1_000_000 + rows // 8) // count)


def _locate(pieces: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """For rows counted along the pieces, their piece and their row in the training data."""
    edges = edges_of(pieces[:, 1] - pieces[:, 0])
    piece_of_row = np.searchsorted(edges, rows, side="right") - 1
    return piece_of_row, rows - edges[piece_of_row] + pieces[piece_of_row, 0]


def _draw(train: Recordings, pieces: Ints, first_scored: int, count: int, rng: np.random.Generator) -> Ints:
    """About `count` rows along the pieces, shared among the targets so that a rarely known one keeps its rows."""
    patterns = list({known.tobytes(): known for known in np.isfinite(train.targets).T}.values())
    drawn = []
    for known in patterns:
        wanted = np.concatenate([known[first:end] for first, end in pieces.tolist()])
        for start, (first, end) in zip(edges_of(pieces[:, 1] - pieces[:, 0]), pieces.tolist(), strict=False):
            wanted[start : start + min(first_scored, end - first)] = False
        rows = np.flatnonzero(wanted)
        drawn.append(rng.choice(rows, min(len(rows), max(count // len(patterns), count // 8)), replace=False))
    return np.unique(np.concatenate(drawn))
