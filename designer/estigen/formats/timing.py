"""Which channel is the time, and channels as timed signals."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.errors import InputError
from estigen.formats.channels import Channel, ChannelGroup, Log, folded

TimeChoice = str | Literal[False] | None
"""The time channel's name, False if the rows are the samples, or None to find it."""

_DAY = 86400.0
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns nsec nanos nanosecond nanoseconds",
        1e-6: "us μs usec μsec micros microsecond microseconds",
        1e-3: "ms msec msecs millis millisec millisecond milliseconds millisekunden",
        1.0: "s sec secs sek second seconds sekunde sekunden",
        60.0: "min mins minute minutes minuten",
        3600.0: "h hr hrs hour hours stunden",
        _DAY: "d day days",
    }.items()
    for spelling in spellings.split()
}
_TIME_WORDS = {
    "time",
    "times",
    "timestamp",
    "timestamps",
    "datetime",
    "zeit",
    "uhrzeit",
    "temps",
    "tiempo",
    "tout",
    "xvalue",
}
_DATE_WORDS = {"date", "datum"}
_STAMP_WORDS = {"stamp", "timestamp", "timestamps"}
_HINTS = _TIME_WORDS | _DATE_WORDS | {"stamp", "elapsed"}
_LAST_WORD_HINTS = {"second", "seconds", "sec", "secs", "millis", "micros"}
_ADVICE = "Name the time channel: `time` under [logs], or --time."


@dataclass(frozen=True, eq=False)
class Clock:
    """The time of a block's rows in seconds, never decreasing within a scenario."""

    name: str
    seconds: Floats

    @cached_property
    def period(self) -> float:
        return typical_step(self.seconds)

    @property
    def origin(self) -> float:
        """What to take off for display: dates count from the first row, and any other time stays as it is."""
        return float(self.seconds[0]) if self.seconds[0] > 1e8 else 0.0


def typical_step(times: Floats) -> float:
    """The median step between distinct times; 0 if there is none."""
    steps = np.diff(times)
    steps = steps[steps > 0]
    return float(np.median(steps[:: len(steps) // 100_000 | 1])) if len(steps) else 0.0


def seconds_in(unit: str) -> float | None:
    """The length of a unit of time; None for any other unit."""
    return _SECONDS.get(folded(unit).strip("[]()."))


def names_time(name: str) -> bool:
    # A capital T is more often a temperature.
    lower_t = _stem(name) == "t" and re.search(r"(^|[./])t", name) is not None
    return _stem(name) in _TIME_WORDS or lower_t


def find_time(log: Log, name: str) -> Channel | None:
    """The channel that a user names as the time. Letter case is forgiven, but `t` is not a `T` beside a clock."""
    found = log.find(name)
    if found is None or name != "t" or _is_plain_time(found) or seconds_in(found.unit):
        return found
    return None if any(_is_plain_time(other) or other.kind == "stamp" for other in log) else found


def paired_times(block: ChannelGroup) -> list[Channel]:
    """The times of an export that puts a time column before each signal. pandas numbers them as `time.1`."""
    plain = [] if block.clock else [channel for channel in block.channels if _is_plain_time(channel)]
    numbered = {_stem(channel.name) for channel in plain if re.search(r"[#.]\d+$", channel.name)}
    paired = [channel for channel in plain if _stem(channel.name) in numbered]
    return paired if len(paired) > 1 else []


def time_channel(log: Log, channel: Channel, choice: TimeChoice = None) -> Channel | None:
    """The channel that gives another its time; None if the file has none for it."""
    block = log.block_of(channel)
    if choice is False:
        return None
    if choice is not None:
        for clock in filter(None, (block.clock, block.default_clock)):
            if choice in (clock.name, *clock.aliases):
                return clock
        named = log.channel(choice)
        if find_time(log, choice) is None:
            raise InputError(f"{log.path}: no channel {choice!r}, and {named.name!r} is not the time. {_ADVICE}")
        home = log.block_of(named)
        if home is block or (home.rows == block.rows and _own_time(log, block) is None):
            return named
    if block.untimed:
        raise InputError(f"{log.path}: {block.untimed}, not by time. Export it against time.")
    if block.clock:
        return block.clock
    if paired := paired_times(block):
        before = block.channels[: block.channels.index(channel) + 1]
        return next((other for other in reversed(before) if other in paired), paired[0])
    if own := _own_time(log, block) or block.default_clock:
        return own
    # A struct of signals may stand beside its time vector.
    alike = [other for other in log.blocks if other.rows == block.rows]
    shared = [found for other in alike if (found := _own_time(log, other) or other.default_clock)]
    if choice is not None and len(shared) != 1:
        raise InputError(f"{log.path}: {channel.name!r} and the time {choice!r} differ in length. {_ADVICE}")
    if shared:
        for other in shared[1:]:
            if other.unit != shared[0].unit or not np.array_equal(other.values, shared[0].values):
                raise _rivals(log, shared[0], other)
        return shared[0]
    return _lettered_time(log, [other for each in (block, *alike) for other in each.channels])


def scenario_starts(log: Log, time: Channel) -> Ints:
    """The rows at which the time starts again with a new scenario, as in the output of `estigen simulate`."""
    channels = log.block_of(time).channels if time in log else ()
    counters = [other for other in channels if re.fullmatch("scenario_*", other.name) and other.kind == "number"]
    if not counters:
        return np.empty(0, dtype=np.int64)
    return np.flatnonzero((np.diff(counters[0].values) != 0) & (np.diff(time.values) <= 0)) + 1


def clock_of(log: Log, time: Channel, rows: slice = slice(None), restarts: Ints | None = None) -> Clock:
    """The checked seconds of a time channel. Rows after its last value belong to longer channels, and are cut.

    The time may fall at the rows `restarts`.
    """
    block = log.block_of(time) if time in log else None
    first = rows.start or 0

    def error(row: int, problem: str) -> InputError:
        place = (block or log.blocks[0]).place(first + row)
        return InputError(f"{log.path}, {place}: the time {time.name!r} {problem}")

    seconds = seconds_of_time(log.path, time, block)[rows]
    known = np.isfinite(seconds)
    if not known.all():
        count = int(known.argmin())
        if not count or known[count:].any():
            raise error(count, "has no value. Fill it in or remove the row.")
        seconds = seconds[:count]
    backwards = seconds[1:] < seconds[:-1]
    if restarts is not None:
        backwards[restarts[restarts < len(seconds)] - 1] = False
    if backwards.any():
        row = int(backwards.argmax()) + 1
        raise error(
            row, f"runs backwards, by {seconds[row - 1] - seconds[row]:.6g} s. Sort the rows, or split the file there "
            "if a new recording starts.",
        )  # fmt: skip
    if len(seconds) > 2 and seconds[0] == seconds[-1] == seconds.max():
        raise error(1, f"never advances. {_ADVICE}")
    return Clock(time.name, seconds)


def _words(name: str) -> list[str]:
    name = re.split(r"[./]", re.sub(r"[#.]\d+$", "", name))[-1]
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _stem(name: str) -> str:
    """The name without its group or a unit suffix: `meas.Time_ms` gives `time`."""
    words = _words(name)
    return "".join(words[:-1] if len(words) > 1 and words[-1] in _SECONDS else words)


def _unit(channel: Channel) -> str:
    """A dash stands for no unit."""
    return channel.unit.strip("- ")


def _is_plain_time(channel: Channel) -> bool:
    # `t` with another unit is a temperature, and `temps` may be several.
    doubtful = _stem(channel.name) in ("t", "temps") and _unit(channel) and not seconds_in(channel.unit)
    return channel.kind != "array" and names_time(channel.name) and not doubtful


def _may_be_time(channel: Channel) -> bool:
    """A stamp, or a number whose name or unit hints at time and which mostly rises, unlike an injection time."""
    if channel.kind != "number":
        return channel.kind == "stamp"
    words, scale = _words(channel.name), seconds_in(channel.unit)
    named = bool(_HINTS.intersection(words) or _LAST_WORD_HINTS.intersection(words[-1:]))
    lettered = channel.name.endswith("ts") and words == ["ts"] if not scale else bool({"t", "ts"}.intersection(words))
    if not (named or lettered or scale == 1.0) or (_unit(channel) and not scale):
        return False
    steps = _steps(channel)
    is_stamp = bool(_STAMP_WORDS.intersection(words))
    if not len(steps) or np.mean(steps > 0) < (0.05 if is_stamp else 0.6):
        return False
    if _TIME_WORDS.intersection(words) and np.mean(steps > 0) >= 0.9:
        return True
    # A counter of operating time stands still now and then, and a clock hardly ever.
    return bool((np.mean(steps == 0) <= 0.1 or is_stamp) and _steady_share(steps) >= (0.5 if named else 0.9))


def _steps(channel: Channel) -> Floats:
    return np.diff(channel.values[np.isfinite(channel.values)])


def _steady_share(steps: Floats) -> float:
    return float(np.mean(np.abs(steps - np.median(steps)) <= 0.2 * np.median(steps)))


def _lettered_time(log: Log, channels: Sequence[Channel]) -> Channel | None:
    """A `T` or `t_1` that rises steadily, in a file with no other time. A temperature may do so too."""
    for channel in channels:
        if channel.kind != "number" or _unit(channel) or not {"t", "ts"}.intersection(_words(channel.name)):
            continue
        steps = _steps(channel)
        if not len(steps) or np.mean(steps > 0) < 0.9 or steps.min() < 0 or _steady_share(steps) < 0.9:
            continue
        first = channel.values[0]
        if 0 <= first <= 1.001 * np.median(steps) or first > 1e8:
            return channel
        raise InputError(
            f"{log.path}: {channel.name!r} rises steadily from {first:g}, and could be the time or a temperature. "
            f'Say which: `time = "{channel.name}"` or `time = false` under [logs], or --time {channel.name} or '
            "--time none."
        )
    return None


def _rivals(log: Log, first: Channel, second: Channel) -> InputError:
    return InputError(f"{log.path}: {first.name!r} and {second.name!r} could each be the time. {_ADVICE}")


def _own_time(log: Log, block: ChannelGroup) -> Channel | None:
    if block.clock:
        return block.clock
    plain = [channel for channel in block.channels if _is_plain_time(channel)]
    exact = [channel for channel in plain if channel.kind == "number"]
    if len(exact) == 1:
        return exact[0]
    candidates = [channel for channel in block.channels if channel in plain or _may_be_time(channel)]
    if len(candidates) < 2:
        return next(iter(candidates), None)
    clocks = {}
    for channel in candidates:
        with suppress(InputError):
            clocks[channel] = clock_of(log, channel).seconds
    if not clocks or (plain and not clocks.keys() & plain):
        return (plain or candidates)[0]
    # Of clocks that agree, as a date stamp and an elapsed time do, take the one with the finest steps.
    best = max(clocks, key=lambda channel: (np.count_nonzero(np.diff(clocks[channel])), np.any(clocks[channel] % 1)))
    for channel, seconds in clocks.items():
        slack = max(typical_step(seconds), 1e-3 * float(np.ptp(seconds)), 1.0 if channel.kind == "stamp" else 0.0)
        if len(seconds) != len(clocks[best]) or np.ptp(seconds - clocks[best]) > 2 * slack:
            if len(plain) == 1:
                return plain[0]
            raise _rivals(log, best, channel)
    return best


def seconds_of_time(path: Path, time: Channel, block: ChannelGroup | None = None) -> Floats:
    """A time channel's values in seconds, in whatever order they are."""
    if time.kind == "stamp":
        return _with_days(time, block)
    unit = _unit(time) or _unit_in_name(path, time) or _unit_by_size(path, time)
    scale = seconds_in(unit)
    if scale is None:
        raise InputError(f"{path}: the time {time.name!r} is in {time.unit!r}, not a unit of time. {_ADVICE}")
    if scale == _DAY and time.values[0] > 3e4:
        # The serial number of a date resolves about a microsecond.
        return np.round(time.values * _DAY, 4)
    return time.values if scale == 1 else time.values * scale


def _unit_in_name(path: Path, time: Channel) -> str:
    words = _words(time.name)
    if not words or words[-1] not in _SECONDS:
        return ""
    # `time_10ms` names a raster, whose time is in seconds, or counts of 10 ms.
    raster = re.search(r"[\W_](\d+)[^\W\d_]+$", time.name)
    if raster is None or (period := int(raster[1]) * _SECONDS[words[-1]]) == 0:
        return words[-1]
    step = typical_step(time.values)
    for unit in ("s", words[-1]):
        if abs(step * _SECONDS[unit] - period) < 0.2 * period:
            return unit
    raise _unit_needed(path, time, f"may be in seconds, in {words[-1]} or in counts", "s", words[-1])


def _unit_by_size(path: Path, time: Channel) -> str:
    """Seconds, unless the numbers are recent dates: counted since 1970, or in a spreadsheet's or MATLAB's days."""
    first, words = time.values[0], _words(time.name)
    if not (3e4 < first < 8e4 or 7.2e5 < first < 7.7e5):
        return next((name for name in ("ms", "us", "ns") if 1e9 < first * _SECONDS[name] < 4e9), "s")
    if {"datetime", "datenum", "serial", *_DATE_WORDS}.intersection(words):
        return "d"

    def is_round(step: float) -> bool:
        return abs(float(f"{step:.1e}") - step) < 2e-3 * step

    def is_whole(count: float) -> bool:
        return abs(count - round(count)) < 2e-3 * min(count, 10)

    # The mean sees through the rounding of each stamp.
    steps, usual = _steps(time), typical_step(time.values)
    if not usual:
        return "s"
    step = float(np.mean(steps[(steps > 0.4 * usual) & (steps < 2.5 * usual)]))
    if step < 0.05:
        as_days = is_round(step * _DAY) and (step * _DAY < 100 or is_whole(step * _DAY / 60))
        return "d" if as_days and not is_round(step) else "s"
    if step < 1.001 and is_whole(48 * step) and (_STAMP_WORDS.intersection(words) or not is_whole(16 * step)):
        doubt = f"starts at {first:.10g} and moves by {step:.4g}, which may be seconds or {24 * step:.3g} h of a date"
        raise _unit_needed(path, time, doubt, "s", "d")
    return "s"


def _unit_needed(path: Path, time: Channel, doubt: str, *units: str) -> InputError:
    names = " or ".join(f"time_{unit}" for unit in units)
    return InputError(f"{path}: the time {time.name!r} {doubt}. Give its unit by naming it {names} in the file.")


def _with_days(time: Channel, block: ChannelGroup | None) -> Floats:
    """A time of day, carried over midnight by a date column or by its fall from late evening to early morning."""
    seconds = time.values
    if not np.all(seconds[np.isfinite(seconds)] < _DAY):
        return seconds
    for other in block.channels if block else ():
        if other is not time and other.kind == "stamp" and _stem(other.name) in _DATE_WORDS:
            return seconds + other.values // _DAY * _DAY
    midnights = np.diff(seconds, prepend=seconds[0]) < -0.9 * _DAY
    return seconds + _DAY * np.cumsum(midnights)
