"""The features: signals, their past samples, and cascades of first-order low-pass filters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, log1p
from typing import Literal, Self

import numpy as np
from pydantic import Field

from estigen.arrays import Bools, Floats, Ints
from estigen.codegen.builder import Builder
from estigen.codegen.jit import compiled
from estigen.codegen.terms import Scalar, all_of, select
from estigen.codegen.vectors import pick
from estigen.data.recordings import edges_of
from estigen.families.polynomial.signals import Signal
from estigen.search.core import Readings, Stored

_BLOCK_ROWS = 32_768


class Tap(Stored):
    signal: int = Field(ge=0)
    lag: int = Field(ge=1)


class Filter(Stored):
    """`value += gain * (source - value)`, where `source` is an earlier feature.

    In float32 a small gain's step is rounded away. A `compensated` filter carries what was lost to the next step.
    """

    source: int = Field(ge=0)
    gain: float = Field(gt=0, le=1)
    compensated: bool = False

    @property
    def time_constant(self) -> float:
        """In samples."""
        return -1 / log1p(-self.gain) if self.gain < 1 else 0.0


@dataclass(frozen=True)
class Block:
    """Some consecutive rows of runs: the `features` (rows, features) and `ages` of those that were wanted.

    `edges` splits the block's rows among its `runs`. An age is the number of samples since the start.
    """

    runs: slice
    edges: Ints
    features: Floats
    ages: Floats


@dataclass(frozen=True)
class MemoryValues:
    """One step of a program: the features, the age, and the condition that it is zero."""

    features: list[Scalar]
    age: Scalar
    starting: Scalar


class Memory(Stored):
    """The features are the signals, then the taps, then the filters.

    The age counts samples from the first at which all `awaited` sensors are usable, and stops at `oldest`. Filters
    start from that sample's value. With `start = "mean"` they then hold the mean so far, until their own gain is the
    larger; that forgets a noisy first sample sooner.
    """

    signals: tuple[Signal, ...]
    taps: tuple[Tap, ...] = ()
    filters: tuple[Filter, ...] = ()
    start: Literal["first", "mean"] = "first"
    awaited: tuple[int, ...] = ()
    oldest: int = Field(default=0, ge=0)

    @property
    def size(self) -> int:
        return len(self.signals) + len(self.taps) + len(self.filters)

    @property
    def span(self) -> int:
        """The past samples that must have been seen before every tap is filled."""
        return max((tap.lag for tap in self.taps), default=0) + bool(self._advancing)

    @property
    def state_size(self) -> int:
        """The age, each advancing angle, each delay line, and each filter with its carry."""
        return self._filter_places[-1]

    def counting(self, samples: int) -> Self:
        """The same memory, whose age counts at least as far as `samples` and as far as its own start needs."""
        needs = [samples, int(bool(self.filters or self._advancing))]
        needs += [ceil(1 / stage.gain) for stage in self.filters if self.start == "mean"]
        return self.model_copy(update={"oldest": max(needs)})

    def needed(self, used: Bools) -> Bools:
        """The used features, and those that they are computed from."""
        needed = used.copy()
        for feature, sources in reversed(list(enumerate(self._sources()))):
            needed[sources] |= needed[feature]
        return needed

    def keeping(self, kept: Bools) -> Self:
        """Only the kept features, which must include all that they need."""
        place = (np.cumsum(kept) - 1).tolist()
        signals = [
            signal.model_copy(update={"source": place[signal.source], "other": place[signal.other]})
            if signal.kind == "product"
            else signal
            for signal in self.signals
        ]
        taps = [Tap(signal=place[tap.signal], lag=tap.lag) if kept[tap.signal] else tap for tap in self.taps]
        filters = [stage.model_copy(update={"source": place[stage.source]}) for stage in self.filters]
        parts = [part for part, keep in zip([*signals, *taps, *filters], kept, strict=True) if keep]
        return type(self)(
            signals=tuple(part for part in parts if isinstance(part, Signal)),
            taps=tuple(part for part in parts if isinstance(part, Tap)),
            filters=tuple(part for part in parts if isinstance(part, Filter)),
            start=self.start,
            awaited=self.awaited,
            oldest=self.oldest,
        )

    def costs(self) -> Floats:
        """About the operations that each feature adds, given those that it is computed from."""
        signals = {"sine": 25, "cosine": 25, "advance": 9, "product": 3}
        filters = [3 + 3 * stage.compensated for stage in self.filters]
        return np.array(
            [signals.get(signal.kind, 2) for signal in self.signals] + [0] * len(self.taps) + filters, float
        )

    def at(self, readings: Readings, rows: Ints | None = None, pieces: Ints | None = None) -> Floats:
        """The features, (rows, features), of runs that start cold.

        `pieces`, as (first row, end row), replaces the runs. `rows` is sorted, and counts along the pieces.
        """
        state = np.zeros((len(readings.edges) - 1 if pieces is None else len(pieces), self.state_size))
        return np.vstack([block.features for block in self.blocks(readings, state, rows, pieces)])

    def blocks(
        self, readings: Readings, state: Floats, rows: Ints | None = None, pieces: Ints | None = None
    ) -> Iterator[Block]:
        """The float64 reference, a block at a time. Advances `state`, (runs, size). See `at` for the rest."""
        edges = readings.edges if pieces is None else edges_of(pieces[:, 1] - pieces[:, 0])
        shifts = np.zeros(len(state), dtype=np.int64) if pieces is None else pieces[:, 0] - edges[:-1]
        for first in range(0, int(edges[-1]), _BLOCK_ROWS):
            end = min(first + _BLOCK_ROWS, int(edges[-1]))
            runs = slice(int(np.searchsorted(edges, first, "right")) - 1, int(np.searchsorted(edges, end)))
            inner = np.clip(edges[runs.start : runs.stop + 1], first, end) - first
            sources = np.arange(first, end) + np.repeat(shifts[runs], np.diff(inner))
            part = Readings(readings.values.take(sources, axis=0), readings.usable.take(sources, axis=0), inner)
            wanted = (
                np.arange(end - first) if rows is None else rows[slice(*np.searchsorted(rows, [first, end]))] - first
            )
            yield Block(runs, inner, *self._advance(part, state[runs], wanted))

    def _advance(self, readings: Readings, state: Floats, wanted: Ints) -> tuple[Floats, Floats]:
        ages = self._ages(readings, state) if self.oldest else np.zeros(len(readings.values))
        signals = self._signals(readings, ages, state)
        features = np.empty((len(wanted), self.size))
        taps = np.array([(tap.signal, tap.lag) for tap in self.taps], dtype=np.int64).reshape(-1, 2)
        filters = np.array([(stage.source, stage.compensated) for stage in self.filters], np.int64).reshape(-1, 2)
        gains = np.array([stage.gain for stage in self.filters], dtype=np.float64)
        floors = 1 / (ages + 1) if self.start == "mean" else (ages == 0).astype(np.float64)
        lines, places = np.array(self._line_places), np.array(self._filter_places)
        _remember(signals, floors, readings.edges, taps, lines, filters, gains, places, state, wanted, features)
        return features, ages[wanted]

    def _ages(self, readings: Readings, state: Floats) -> Floats:
        rows, edges = len(readings.values), readings.edges
        ready = np.ones(rows + 1, dtype=bool)
        for sensor in self.awaited:
            ready[:-1] &= readings.usable[:, sensor]
        starts = np.flatnonzero(ready)
        births = np.where(state[:, 0] > 0, edges[:-1] - state[:, 0], starts[np.searchsorted(starts, edges[:-1])])
        state[:, 0] = np.clip(edges[1:] - births, 0, self.oldest)
        return np.asarray(np.clip(np.arange(rows) - np.repeat(births, np.diff(edges)), 0, self.oldest))

    def _signals(self, readings: Readings, ages: Floats, state: Floats) -> Floats:
        signals = np.empty((len(self.signals), len(ages))).T
        filled = np.flatnonzero(np.diff(readings.edges))
        for index, signal in enumerate(self.signals):
            previous = ages
            if signal.kind == "advance":
                place, angles = 1 + self._advancing.index(index), readings.values[:, signal.source]
                previous = np.roll(angles, 1)
                previous[readings.edges[filled]] = state[filled, place]
                previous = np.where(ages == 0, angles, previous)
                state[filled, place] = angles[readings.edges[filled + 1] - 1]
            quantity = signal.quantity(readings.values, readings.usable, signals, previous)
            signals[:, index] = (quantity - signal.centre) * signal.scale
        return np.ascontiguousarray(signals)

    def lower(
        self, b: Builder, sensors: Sequence[str], values: Sequence[Scalar], usable: Sequence[Scalar]
    ) -> MemoryValues:
        names = self.names(sensors)
        with b.function("scale_sensors", "Centre and scale the sensors, and count the samples since the start."):
            age, starting = self._lower_age(b, usable)
            features: list[Scalar] = []
            for name, signal in zip(names, self.signals, strict=False):
                features.append(signal.lower(b, name, values, usable, features, starting))
        lines = {}
        for signal_index, length in enumerate(np.diff(self._line_places).tolist()):
            if length:
                lines[signal_index] = b.delay_line(f"{names[signal_index]}_past", length, description="Scaled")
                b.push(lines[signal_index], features[signal_index])
        features += [pick(lines[tap.signal], tap.lag - 1) for tap in self.taps]
        with b.function("low_pass", "Each filter moves towards its source by its gain's share of the gap."):
            gains = {gain: self._lower_gain(b, gain, age, starting) for gain in sorted({s.gain for s in self.filters})}
            for stage in self.filters:
                value = b.state(names[len(features)], description=f"Time constant: {stage.time_constant:.4g} samples")
                gap = b.let(f"{b.name_of(value)}_gap", features[stage.source] - value)
                features.append(lower_accumulation(b, value, gains[stage.gain] * gap, stage.compensated))
        return MemoryValues(features, age, starting)

    def _lower_age(self, b: Builder, usable: Sequence[Scalar]) -> tuple[Scalar, Scalar]:
        """The age is a number and not a counter, since gains are computed from it."""
        if not self.oldest:
            return 0.0, False
        age = b.state("age", description=f"Samples since the start, up to {self.oldest}")
        starting = b.let("starting", age < 0.5)
        oldest = b.constant("oldest_age", self.oldest - 0.5, description="Past this, the age stops", calibratable=False)
        later = 1 if self.oldest == 1 else select(age < oldest, age + 1, age)
        b.update(age, select(starting, select(all_of(usable[sensor] for sensor in self.awaited), 1, 0), later))
        return age, starting

    def _lower_gain(self, b: Builder, gain: float, age: Scalar, starting: Scalar) -> Scalar:
        steady = b.tuned("filter_gain", gain, "The share of its gap that a low-pass filter closes in a step")
        if self.start == "first":
            return b.let("gain", select(starting, 1, steady))
        mean = b.let("mean_gain", 1 / (age + 1))
        return b.let("gain", select(mean > steady, mean, steady))

    def names(self, sensors: Sequence[str]) -> list[str]:
        """A name for each feature."""
        names: list[str] = []
        for signal in self.signals:
            names.append(signal.name(sensors, names))
        names += [f"{names[tap.signal]}_lag{tap.lag}" for tap in self.taps]
        roots = list(range(len(names)))
        for stage in self.filters:
            roots.append(roots[stage.source])
            names.append(f"{names[roots[-1]]}_lp{roots.count(roots[-1]) - 1}")
        return names

    def _sources(self) -> list[list[int]]:
        signals = [[signal.source, signal.other] if signal.kind == "product" else [] for signal in self.signals]
        return [*signals, *([tap.signal] for tap in self.taps), *([stage.source] for stage in self.filters)]

    @property
    def _advancing(self) -> list[int]:
        return [index for index, signal in enumerate(self.signals) if signal.kind == "advance"]

    @property
    def _line_places(self) -> list[int]:
        """Where each signal's delay line starts in the state, and where the last one ends."""
        lengths = [0] * len(self.signals)
        for tap in self.taps:
            lengths[tap.signal] = max(lengths[tap.signal], tap.lag)
        return [bool(self.oldest) + len(self._advancing) + int(edge) for edge in edges_of(lengths)]

    @property
    def _filter_places(self) -> list[int]:
        return [self._line_places[-1] + int(edge) for edge in edges_of([1 + s.compensated for s in self.filters])]


def lower_accumulation(b: Builder, state: Scalar, step: Scalar, compensated: bool) -> Scalar:
    """Add `step` to the state and return the sum. Compensation declares one more state: what rounding has lost."""
    if not compensated:
        b.update(state, state + step)
        return b.updated(state)
    carry = b.state(f"{b.name_of(state)}_carry", description="What rounding has lost so far")
    owed = b.let(f"{b.name_of(state)}_owed", step + carry)
    b.update(state, state + owed)
    b.update(carry, owed - b.let(f"{b.name_of(state)}_moved", b.updated(state) - state))
    return b.updated(state)


@compiled
def _remember(
    signals: Floats,
    floors: Floats,
    edges: Ints,
    taps: Ints,
    lines: Ints,
    filters: Ints,
    gains: Floats,
    places: Ints,
    state: Floats,
    wanted: Ints,
    features: Floats,
) -> None:
    count, first_filter = signals.shape[1], signals.shape[1] + len(taps)
    now, written = np.zeros(features.shape[1]), 0
    for run in range(len(edges) - 1):
        first, end = edges[run], edges[run + 1]
        for k in range(len(gains)):
            now[first_filter + k] = state[run, places[k]]
            if filters[k, 1] and end > first:  # float64 has no use for the carry, so it is paid at once
                now[first_filter + k] += state[run, places[k] + 1]
                state[run, places[k] + 1] = 0.0
        for row in range(first, end):
            for k in range(count):
                now[k] = signals[row, k]
            for k in range(len(gains)):
                value = now[first_filter + k]
                now[first_filter + k] = value + max(gains[k], floors[row]) * (now[np.uint64(filters[k, 0])] - value)
            if written < len(wanted) and wanted[written] == row:
                for k in range(len(taps)):
                    signal, past = taps[k, 0], row - taps[k, 1]
                    now[count + k] = (
                        signals[past, signal] if past >= first else state[run, lines[signal] + first - past - 1]
                    )
                for k in range(len(now)):
                    features[written, k] = now[k]
                written += 1
        for k in range(len(gains)):
            state[run, places[k]] = now[first_filter + k]
        for signal in range(count):
            for place in range(lines[signal + 1] - 1, lines[signal] - 1, -1):
                past = end - 1 - (place - lines[signal])
                state[run, place] = signals[past, signal] if past >= first else state[run, place - (end - first)]
