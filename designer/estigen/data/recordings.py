"""Runs of sensors and targets, simulated or logged, with the only error metrics."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.spec import rotations

SCORED_FROM = 50
"""Every method is scored from this sample of each run on, whatever its status."""

Wrap = tuple[float, float] | tuple[()] | None
"""The range of an angle, or () for each of the four columns of a rotation."""


@dataclass(frozen=True)
class Truth:
    """What a simulator knows and the sensors do not show.

    By row: `states` and `inputs`, as `Lines` lays them out, and the `clean` readings, without noise, bias and
    quantisation. By run: the `parameters` that were drawn, and the `biases`, (runs, sensors).
    """

    states: Floats
    inputs: Floats
    clean: Floats
    parameters: Mapping[str, Floats]
    biases: Floats

    def at(self, rows: Ints, runs: Ints) -> "Truth":
        parameters = {name: values[runs] for name, values in self.parameters.items()}
        return Truth(self.states[rows], self.inputs[rows], self.clean[rows], parameters, self.biases[runs])


@dataclass(frozen=True)
class Recordings:
    """Runs of any length, stored end to end.

    `sensors` is (rows, inputs): one column per sensor, then a 0/1 column for each sensor that has a value only at
    times. `targets` is (rows, targets), NaN where there is no reference. Run `k` is the rows `edges[k]:edges[k + 1]`.
    `conditions` has each `when` of a requirement: 0 or 1 in each row, or NaN where a log lacks it.
    """

    sensors: Floats
    targets: Floats
    edges: Ints
    names: tuple[str, ...]
    conditions: Mapping[str, Floats] = field(default_factory=dict)
    truth: Truth | None = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.edges)

    @property
    def spans(self) -> Ints:
        """(runs, 2): the first and the end row of each run."""
        return np.column_stack([self.edges[:-1], self.edges[1:]])

    @property
    def known_truth(self) -> Truth:
        if self.truth is None:
            raise ValueError("these recordings have no true states")
        return self.truth

    @cached_property
    def run_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def sample_of_row(self) -> Ints:
        samples: Ints = np.arange(self.edges[-1]) - np.repeat(self.edges[:-1], self.lengths)
        return samples

    @cached_property
    def scored(self) -> Bools:
        """The rows that count. Runs too short for the usual start are scored on their second half."""
        return self.sample_of_row >= min(SCORED_FROM, int(self.lengths.max()) // 2)

    def rows(self, run: int) -> slice:
        return slice(int(self.edges[run]), int(self.edges[run + 1]))

    def cut(self, pieces: Iterable[tuple[int, int, int]]) -> Self:
        """New runs, each given as (run, first sample, end sample)."""
        runs, firsts, ends = np.array(list(pieces), dtype=np.int64).reshape(-1, 3).T
        return self.between(self.edges[runs, None] + np.column_stack([firsts, np.minimum(ends, self.lengths[runs])]))

    def between(self, spans: Ints) -> Self:
        """New runs, each given as the first and the end row of a stretch within one run."""
        rows, runs = rows_of(spans), np.searchsorted(self.edges[:-1], spans[:, 0], side="right") - 1
        return type(self)(
            self.sensors[rows],
            self.targets[rows],
            edges_of(spans[:, 1] - spans[:, 0]),
            tuple(self.names[run] for run in runs),
            {when: values[rows] for when, values in self.conditions.items()},
            self.truth and self.truth.at(rows, runs),
        )

    def take(self, runs: Iterable[int]) -> Self:
        lengths = self.lengths
        return self.cut((run, 0, int(lengths[run])) for run in runs)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The runs of all the parts, with the conditions that they share and without their truth."""
        shared = [when for when in parts[0].conditions if all(when in part.conditions for part in parts)]
        return cls(
            np.concatenate([part.sensors for part in parts]),
            np.concatenate([part.targets for part in parts]),
            edges_of(np.concatenate([part.lengths for part in parts])),
            tuple(name for part in parts for name in part.names),
            {when: np.concatenate([part.conditions[when] for part in parts]) for when in shared},
        )


def edges_of(lengths: Sequence[int] | Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def rows_of(spans: Ints) -> Ints:
    """The rows of stretches, each given as its first and its end row, end to end."""
    lengths = spans[:, 1] - spans[:, 0]
    rows: Ints = np.arange(lengths.sum()) + np.repeat(spans[:, 0] - edges_of(lengths)[:-1], lengths)
    return rows


def wrapped(values: Floats, low: float, high: float) -> Floats:
    """The same angles, in [low, high)."""
    turns: Floats = np.floor((values - low) / (high - low))
    return values - (high - low) * turns


def errors_of(estimates: Floats, truth: Floats, wraps: Sequence[Wrap]) -> Floats:
    """Estimate minus truth, (rows, targets); for an angle, the short way round.

    Every column of a rotation has the angle between the two rotations, in radians.
    """
    errors = np.asarray(estimates - truth, dtype=np.float64)
    for column, wrap in enumerate(wraps):
        if wrap:
            half = (wrap[1] - wrap[0]) / 2
            errors[:, column] = wrapped(errors[:, column], -half, half)
    for columns in np.reshape([column for column, wrap in enumerate(wraps) if wrap == ()], (-1, rotations.SIZE)):
        w, *axis = rotations.product(list(estimates[:, columns].T), rotations.conjugate(list(truth[:, columns].T)))
        errors[:, columns] = 2 * np.arctan2(np.linalg.norm(axis, axis=0), np.abs(w))[:, None]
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
