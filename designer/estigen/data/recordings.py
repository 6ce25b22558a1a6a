"""Runs of sensors and targets, simulated or logged, with the only splitter and the only error metrics."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from estigen.arrays import Bools, Floats, Ints

SCORED_FROM = 50
"""Every method is scored from this sample of each run on, whatever its status."""

Wrap = tuple[float, float] | None


@dataclass(frozen=True)
class Recordings:
    """Runs of any length, stored end to end.

    `sensors` is (rows, inputs): one column per sensor, then a 0/1 column for each sensor that has a value only at
    times. `targets` is (rows, targets), NaN where there is no reference. Run `k` is the rows `edges[k]:edges[k + 1]`.
    `extras` holds further per-row arrays, such as true states, that follow the rows through every split.
    """

    sensors: Floats
    targets: Floats
    edges: Ints
    names: tuple[str, ...]
    extras: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.edges)

    @cached_property
    def run_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def sample_of_row(self) -> Ints:
        return np.arange(self.edges[-1]) - np.repeat(self.edges[:-1], self.lengths)

    @cached_property
    def scored(self) -> Bools:
        """The rows that count. Runs too short for the usual start are scored on their second half."""
        return self.sample_of_row >= min(SCORED_FROM, int(self.lengths.max()) // 2)

    def rows(self, run: int) -> slice:
        return slice(int(self.edges[run]), int(self.edges[run + 1]))

    def cut(self, pieces: Iterable[tuple[int, int, int]]) -> Self:
        """New runs, each given as (run, first sample, end sample)."""
        runs, firsts, ends = np.array(list(pieces), dtype=np.int64).reshape(-1, 3).T
        lengths = np.minimum(ends, self.lengths[runs]) - firsts
        edges = edges_of(lengths)
        rows = np.arange(edges[-1]) + np.repeat(self.edges[runs] + firsts - edges[:-1], lengths)
        extras = {name: values[rows] for name, values in self.extras.items()}
        return type(self)(self.sensors[rows], self.targets[rows], edges, tuple(self.names[run] for run in runs), extras)

    def take(self, runs: Iterable[int]) -> Self:
        lengths = self.lengths
        return self.cut((run, 0, int(lengths[run])) for run in runs)

    def restarted(self, rng: np.random.Generator, latest: float = 0.6) -> Self:
        """Each run from a random sample on, as an estimator sees it after a reset while the plant runs."""
        return self.cut((run, int(rng.uniform(0, latest) * length), length) for run, length in enumerate(self.lengths))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        shared = [name for name in parts[0].extras if all(name in part.extras for part in parts)]
        return cls(
            np.concatenate([part.sensors for part in parts]),
            np.concatenate([part.targets for part in parts]),
            edges_of(np.concatenate([part.lengths for part in parts])),
            tuple(name for part in parts for name in part.names),
            {name: np.concatenate([part.extras[name] for part in parts]) for name in shared},
        )


def condition_key(when: str) -> str:
    """The key in `extras` of a requirement's condition, which is 0 or 1 in each row, or NaN where a log lacks it."""
    return f"when {when}"


def edges_of(lengths: Sequence[int] | Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def split_runs(count: int, shares: Sequence[float]) -> list[range]:
    """Consecutive whole runs for each share, at least one each."""
    spare = count - len(shares)
    if spare < 0:
        raise ValueError(f"{count} runs cannot be split in {len(shares)}")
    ends = np.round(np.cumsum(shares) / np.sum(shares) * spare).astype(int) + np.arange(1, len(shares) + 1)
    return [range(first, end) for first, end in zip([0, *ends[:-1]], ends, strict=True)]


def fold_of_row(recordings: Recordings, folds: int) -> Ints:
    """A validation fold for each row: whole runs where they can be balanced, otherwise contiguous blocks."""
    lengths = recordings.lengths
    if len(recordings) < 2 or lengths.max() > 0.7 * lengths.sum():
        return np.arange(rows := int(lengths.sum())) * folds // rows
    filled = np.zeros(min(folds, len(recordings)), dtype=np.int64)
    fold_of_run = np.empty(len(recordings), dtype=np.int64)
    for run in np.argsort(-lengths, kind="stable"):
        fold_of_run[run] = filled.argmin()
        filled[fold_of_run[run]] += lengths[run]
    return fold_of_run[recordings.run_of_row]


def wrapped(values: Floats, low: float, high: float) -> Floats:
    """The same angles, in [low, high)."""
    turns: Floats = np.floor((values - low) / (high - low))
    return values - (high - low) * turns


def errors_of(estimates: Floats, truth: Floats, wraps: Sequence[Wrap]) -> Floats:
    """Estimate minus truth, (rows, targets); for an angle, the short way round."""
    errors = np.asarray(estimates - truth, dtype=np.float64)
    for column, wrap in enumerate(wraps):
        if wrap is not None:
            half = (wrap[1] - wrap[0]) / 2
            errors[:, column] = wrapped(errors[:, column], -half, half)
    return errors


@dataclass(frozen=True)
class ErrorSummary:
    """One target's errors in its own units. `typical` is the median absolute target, `spread` its deviation."""

    samples: int
    rms: float
    p50: float
    p80: float
    p95: float
    p99: float
    max: float
    under: float
    over: float
    typical: float
    spread: float

    @property
    def relative_p80(self) -> float:
        """The 80th percentile of the absolute error over the median absolute target."""
        return self.p80 / self.typical if self.typical > 0 else float("nan")


def summarise(errors: Floats, truth: Floats) -> ErrorSummary:
    """The summary of one target's errors, over the rows that have a reference."""
    known = np.isfinite(truth)
    errors, truth = errors[known], truth[known]
    if not len(errors):
        return ErrorSummary(0, *[float("nan")] * 10)
    size = np.abs(errors)
    p50, p80, p95, p99 = map(float, np.percentile(size, [50, 80, 95, 99]))
    return ErrorSummary(
        samples=len(errors),
        rms=float(np.sqrt(np.mean(errors**2))),
        p50=p50,
        p80=p80,
        p95=p95,
        p99=p99,
        max=float(size.max()),
        under=max(0.0, float(-errors.min())),
        over=max(0.0, float(errors.max())),
        typical=float(np.median(np.abs(truth))),
        spread=float(truth.std()),
    )


def score(estimates: Floats, recordings: Recordings, wraps: Sequence[Wrap]) -> list[ErrorSummary]:
    """Each target's summary over the scored rows."""
    truth = recordings.targets[recordings.scored]
    errors = errors_of(estimates[recordings.scored], truth, wraps)
    return [summarise(errors[:, column], truth[:, column]) for column in range(truth.shape[1])]
