"""Timed signals to samples, as a controller would have seen them: each sample holds the newest value so far."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from estigen.arrays import Bools, Floats, Ints
from estigen.errors import InputError
from estigen.formats.channels import Channel, Log
from estigen.formats.timing import Clock, TimeChoice, clock_of, time_channel, typical_step

GAP_STEPS = 3.5
"""A pause is a gap when it exceeds this many of the channel's steps, and as many sample times."""

_MOST_HELD = 50
_STAMP_ROUNDING = 0.07
_PACE_SAMPLES = 200
_MOST_SAMPLES = 200_000_000


@dataclass(frozen=True, eq=False)
class TimedSignal:
    """A channel's values, NaN where it has none, and their clock; without one, each row is a sample."""

    name: str
    unit: str
    values: Floats
    clock: Clock | None
    average: bool = False

    def without(self, rows: Bools | Ints) -> "TimedSignal":
        values = self.values.copy()
        values[rows] = np.nan
        return replace(self, values=values)

    def times(self, sample_time: float) -> Floats:
        return self.clock.seconds if self.clock else np.arange(len(self.values)) * sample_time

    @cached_property
    def known(self) -> Bools:
        return np.isfinite(self.values)

    @cached_property
    def complete(self) -> bool:
        return bool(self.known.all())

    @cached_property
    def slow(self) -> bool:
        """Whether its empty rows mean a lower rate than the clock's, rather than lost values."""
        if self.complete:
            return False
        rows = np.flatnonzero(self.known).astype(np.float64)
        return len(rows) == 1 or typical_step(rows) > 1


def signals_of(
    log: Log, channels: Mapping[str, Channel], time: TimeChoice = None, rows: tuple[int, int] | None = None
) -> dict[str, TimedSignal]:
    """The channels with their clocks, cut to `rows` (first and end, counted from 0)."""
    lengths = {log.block_of(channel).rows for channel in channels.values()}
    if rows and len(lengths) > 1:
        raise InputError(f"{log.path}: `rows` needs channels of one length. Use `keep` with a condition on time.")
    if rows and rows[1] > max(lengths):
        raise InputError(f"{log.path}: `rows` ends at {rows[1]}, but the file has {max(lengths)} rows of data.")
    part = slice(*rows) if rows else slice(None)
    clocks: dict[Channel, Clock] = {}
    signals = {}
    for key, channel in channels.items():
        values, clock = channel.values[part], None
        if source := time_channel(log, channel, time):
            clock = clocks[source] = clocks.get(source) or clock_of(log, source, part)
            if (late := np.isfinite(values[len(clock.seconds) :])).any():
                place = log.block_of(channel).place((part.start or 0) + len(clock.seconds) + int(late.argmax()))
                raise InputError(
                    f"{log.path}, {place}: the time {source.name!r} has no value. Fill it in or remove the row."
                )
            values = values[: len(clock.seconds)]
        signals[key] = TimedSignal(channel.name, channel.unit, values, clock)
    return signals


@dataclass(frozen=True)
class Held:
    """A signal at each sample. `values` is NaN where it has none, and `fresh` marks the samples with a new one.

    `covered` is false before it starts, after it ends and in its gaps; a lost value elsewhere is covered.
    """

    values: Floats
    fresh: Bools
    covered: Bools
    period: float


@dataclass(frozen=True)
class _Arrivals:
    newest: Ints
    fresh: Bools
    covered: Bools
    period: float


@dataclass(frozen=True)
class Sampling:
    """The instants of the samples; `starts` marks the first one and each that follows a gap."""

    times: Floats
    starts: Bools
    sample_time: float
    max_gap: float | None
    rows_of: Clock | None
    note: str
    timed: bool = True
    _by_clock: dict[Clock | None, _Arrivals] = field(default_factory=dict)

    def hold(self, signal: TimedSignal, bridge: bool, may_be_slow: bool = True) -> Held:
        """The newest value at each sample. With `bridge`, a few lost values are passed over as a slower rate is.

        Where the rows are the samples, the empty rows of a signal that may not be slow are lost values, however many.
        """
        own_rows = signal.clock is self.rows_of and len(signal.values) == len(self.times)
        if own_rows and (signal.complete or not (bridge or (signal.slow and may_be_slow))):
            return Held(signal.values, signal.known, np.ones(len(self.times), dtype=bool), self.sample_time)
        times, values = signal.clock.seconds if signal.clock else self.times, signal.values
        if not signal.complete and (bridge or signal.slow):
            times, values = times[signal.known], values[signal.known]
            arrivals = self._arrivals(times)
        else:
            arrivals = self._by_clock[signal.clock] = self._by_clock.get(signal.clock) or self._arrivals(times)
        held = np.where(arrivals.covered, values[arrivals.newest] if len(values) else 0.0, np.nan)
        if signal.average and len(values):
            held = np.where(arrivals.covered, self._means(times, values, arrivals.newest, held), np.nan)
        return Held(held, arrivals.fresh & np.isfinite(held), arrivals.covered, arrivals.period)

    def _means(self, times: Floats, values: Floats, newest: Ints, held: Floats) -> Floats:
        """The mean of the values that came since the sample before; where none did, the held one."""
        earlier = self.times - self.sample_time + _slack(self.times, self.sample_time)
        firsts = np.where(self.starts, np.searchsorted(times, earlier, side="right"), np.roll(newest, 1) + 1)
        known = np.isfinite(values)
        sums, counts = (np.append(0, np.cumsum(each)) for each in (np.where(known, values, 0), known))
        count = counts[newest + 1] - counts[firsts]
        return np.where(count > 0, (sums[newest + 1] - sums[firsts]) / np.maximum(count, 1), held)

    def _arrivals(self, times: Floats) -> _Arrivals:
        if not len(times):
            never = np.zeros(len(self.times), dtype=bool)
            return _Arrivals(never.astype(np.int64), never, never, self.sample_time)
        period = typical_step(times) or self.sample_time
        slack = _slack(self.times, self.sample_time)
        newest = np.searchsorted(times, self.times + slack, side="right") - 1
        age = self.times - times[newest]
        # The last value before a gap or the end stands for one step only.
        last = np.append(np.diff(times) > gap_limit(period, self.sample_time, self.max_gap), True)
        covered = (newest >= 0) & ~(last[newest] & (age > max(period, self.sample_time) - 2 * slack))
        fresh = np.where(self.starts, age < self.sample_time - 2 * slack, np.diff(newest, prepend=-1) > 0)
        return _Arrivals(newest, fresh, covered, period)

    def check_aligned(self, path: Path, signals: Iterable[TimedSignal]) -> None:
        for signal in signals:
            if self.timed != (signal.clock is not None) or (not self.timed and len(signal.values) != len(self.times)):
                raise InputError(
                    f"{path}: {signal.name!r} cannot be aligned with the other channels, since some have no time. Name "
                    "the time channel, or save all with the same rows."
                )


def gap_limit(period: float, sample_time: float, max_gap: float | None = None) -> float:
    return max(max_gap, 1.5 * period) if max_gap else GAP_STEPS * max(period, sample_time)


def _slack(times: Floats, sample_time: float) -> float:
    """How far rounding in the file may have moved a stamp."""
    return max(1e-4 * sample_time, 4 * float(np.spacing(np.abs(times[[0, -1]]).max())))


def sampling_of(
    path: Path, signals: Sequence[TimedSignal], sample_time: float, max_gap: float | None = None
) -> Sampling:
    """Samples over the time that the signals' clocks share, apart from the gaps of the fastest."""
    clocks = list(dict.fromkeys(signal.clock for signal in signals if signal.clock))
    if not clocks:
        rows = np.arange(len(signals[0].values))
        note = f"No time channel: each row was taken as one sample of {sample_time:g} s."
        return Sampling(rows * sample_time, rows == 0, sample_time, max_gap, None, note, timed=False)
    clock = min(clocks, key=lambda clock: clock.period or np.inf)
    steps = np.diff(clock.seconds)
    gaps = steps > gap_limit(clock.period, sample_time, max_gap)
    if _one_row_per_sample(steps[~gaps], sample_time) and _keeps_pace(
        clock.seconds, np.append(True, gaps), sample_time
    ):
        note = f"Time from {clock.name!r}: each row is one sample of {sample_time:g} s."
        return Sampling(clock.seconds, np.append(True, gaps), sample_time, max_gap, clock, note)
    _check_rate(path, clock, signals, sample_time)
    origin = max(float(other.seconds[0]) for other in clocks)
    firsts, lasts = clock.seconds[np.append(True, gaps)], clock.seconds[np.append(gaps, True)]
    own = _following(clock, gaps, sample_time) or (None if clocks[1:] else _every_nth(clock, gaps, sample_time))
    if own and _keeps_pace(*own, sample_time):
        times, starts = own
    else:
        times, starts = _instants(path, np.maximum(firsts, origin), lasts, sample_time)
    rates = ", ".join(f"{period:g}" for period in sorted({float(f"{other.period:.3g}") for other in clocks}))
    note = (
        f"Time from {clock.name!r}: steps of {rates} s became samples of {sample_time:g} s, each with the newest value."
    )
    if repeats := np.count_nonzero(steps == 0):
        note += f" Of repeated time stamps ({repeats:,}), the last row counts."
    return Sampling(times, starts, sample_time, max_gap, None, note)


def uneven_sampling(
    path: Path, signals: Sequence[TimedSignal], step_range: tuple[float, float], max_gap: float | None = None
) -> Sampling:
    """A sample at each row of the fastest of the signals' clocks, for an estimator that is told its step."""
    clocks, (shortest, longest) = [signal.clock for signal in signals if signal.clock], step_range
    if not clocks:
        raise InputError(f"{path}: with step_range the steps are taken from the log's time. Name its time channel.")
    clock = min(clocks, key=lambda clock: clock.period or np.inf)
    steps = np.diff(clock.seconds)
    if len(steps) and not 0.99 * shortest <= (usual := np.median(steps)) <= 1.01 * longest:
        raise InputError(
            f"{path}: the time {clock.name!r} advances by {usual:g} s, which is outside step_range. "
            "Each row is one step, so give a log at the controller's own steps, and its time's unit in the header."
        )
    starts = np.append(True, steps > gap_limit(longest, longest, max_gap))
    note = f"Time from {clock.name!r}: each row is one sample, and dt is the time since the row before."
    return Sampling(clock.seconds, starts, longest, max_gap, clock, note)


def _keeps_pace(times: Floats, starts: Bools, sample_time: float) -> bool:
    """Whether the instants stay within one sample of a regular grid. Jitter does, while uneven steps add up.

    The grid is local, since a logger's clock may drift, and a stamp that is late by itself does not count.
    """
    lead = np.cumsum(np.where(starts, 0, np.diff(times, prepend=times[0]) / sample_time - 1))
    if np.ptp(lead) < 1:
        return True
    if np.median(ndimage.morphological_gradient(lead, 5)) >= 1:
        return False
    lead = ndimage.median_filter(lead, 5, mode="mirror")
    return bool(ndimage.morphological_gradient(lead, _PACE_SAMPLES).max() < 1)


def _one_row_per_sample(steps: Floats, sample_time: float) -> bool:
    """Rows at the sample rate are the controller's own steps: a regular grid would repeat and skip them by jitter."""
    if not len(steps):
        return True
    drift = abs(float(steps.mean()) - sample_time)
    allowed = 2e-3 * sample_time + 2 * float(steps.std()) / len(steps)
    return drift <= allowed and steps.min() > 0.1 * sample_time and steps.max() < 1.9 * sample_time


def _following(clock: Clock, gaps: Bools, sample_time: float) -> tuple[Floats, Bools] | None:
    """The rows' own instants, if they are at the sample rate but for a few that are repeated or were dropped."""
    if abs(clock.period / sample_time - 1) > 0.1:
        return None
    steps = np.diff(clock.seconds)
    counts = np.append(np.where(gaps, 1, np.round(steps / sample_time)), 1).astype(np.int64)
    drift = steps[~gaps].sum() / sample_time - counts[:-1][~gaps].sum()
    if np.mean(counts == 1) < 0.8 or abs(drift) > 2e-3 * len(steps) + 1:
        return None
    index = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    stretch = np.repeat(np.cumsum(np.append(True, gaps)), counts)
    return np.repeat(clock.seconds, counts) + index * sample_time, np.diff(stretch, prepend=0) > 0


def _every_nth(clock: Clock, gaps: Bools, sample_time: float) -> tuple[Floats, Bools] | None:
    """Every nth row's own instant, if the rows are regular at n times the sample rate but for rounded stamps.

    A regular grid would take the row before wherever a stamp was rounded up.
    """
    steps = np.diff(clock.seconds)[~gaps]
    if not len(steps) or (count := round(sample_time / steps.mean())) < 2:
        return None
    errors = steps * (count / sample_time) - 1
    if not 1e-5 < np.abs(errors).max() < _STAMP_ROUNDING or abs(errors.sum()) > _STAMP_ROUNDING * (1 + gaps.sum()):
        return None
    rows = np.arange(len(clock.seconds))
    ages = rows - np.maximum.accumulate(np.where(np.append(True, gaps), rows, 0))
    taken = ages % count == 0
    return clock.seconds[taken], ages[taken] == 0


def _check_rate(path: Path, clock: Clock, signals: Sequence[TimedSignal], sample_time: float) -> None:
    if clock.period > _MOST_HELD * sample_time:
        raise InputError(
            f"{path}: the time {clock.name!r} advances by {clock.period:g} s, but sample_time is {sample_time:g} s. If "
            f"the column is not in seconds, give its unit in the header, as in '{clock.name} [ms]'."
        )
    for signal in signals if clock.period > 1.5 * sample_time else ():
        if signal.clock is clock:
            steps, changes = np.diff(clock.seconds[signal.known]), np.diff(signal.values[signal.known])
            if np.sum((steps == 0) & (changes != 0)) > 0.3 * len(steps):
                raise InputError(
                    f"{path}: the time {clock.name!r} resolves only {clock.period:g} s, and several values of "
                    f"{signal.name!r} share each stamp. If each row is one sample, set `time = false` or --time none."
                )


def _instants(path: Path, firsts: Floats, lasts: Floats, sample_time: float) -> tuple[Floats, Bools]:
    slack = _slack(lasts, sample_time)
    counts: Ints = np.maximum(np.floor((lasts - firsts + slack) / sample_time) + 1, 0).astype(np.int64)
    if not counts.sum():
        raise InputError(f"{path}: the channels have no time in common. Check that they are from one recording.")
    if counts.sum() > _MOST_SAMPLES:
        raise InputError(f"{path}: {counts.sum():,} samples exceed the limit of {_MOST_SAMPLES:,}. Split the file.")
    index = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(firsts, counts) + index * sample_time, index == 0


def stretches(usable: Bools, starts: Bools) -> Ints:
    """The (first, end) of each unbroken run of usable samples."""
    begins = usable & (starts | ~np.append(False, usable[:-1]))
    ends = usable & np.append(starts[1:] | ~usable[1:], True)
    return np.column_stack([np.flatnonzero(begins), np.flatnonzero(ends) + 1])
