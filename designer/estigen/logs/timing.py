"""Which channel is the time, and channels as timed signals."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from estigen.arrays import Floats
from estigen.errors import InputError
from estigen.logs.channels import Block, Channel, Log, folded

TimeChoice = str | Literal[False] | None
"""The time channel's name, False if the rows are the samples, or None to find it."""

_DAY = 86400.0
_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns nsec nanos nanoseconds",
        1e-6: "us μs usec μsec micros microseconds",
        1e-3: "ms msec millis millisecond milliseconds",
        1.0: "s sec secs sek second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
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
_HINTS = (
    _TIME_WORDS | _DATE_WORDS | {"stamp", "elapsed", "second", "seconds", "sec", "secs", "millis", "micros", "ts", "t"}
)
_NAMED = _HINTS - {"t", "ts"}
_ADVICE = "Name the time channel: `time` under [logs], or --time."


@dataclass(frozen=True, eq=False)
class Clock:
    """The time of a block's rows in seconds, never decreasing."""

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


def time_channel(log: Log, channel: Channel, choice: TimeChoice = None) -> Channel | None:
    """The channel that gives another its time; None if the file has none for it."""
    block = log.block_of(channel)
    if choice is False:
        return None
    if choice is not None:
        if block.clock and choice in (block.clock.name, *block.clock.aliases):
            return block.clock
        named = log.channel(choice)
        home = log.block_of(named)
        if home is block or (home.rows == block.rows and _own_time(log, block) is None):
            return named
    if block.clock:
        return block.clock
    # Some exports put a time column before each signal.
    paired = [other for other in block.channels if "#" in other.name and _is_plain_time(other)]
    if len(paired) > 1:
        before = block.channels[: block.channels.index(channel) + 1]
        return next((other for other in reversed(before) if other in paired), paired[0])
    if own := _own_time(log, block):
        return own
    # A struct of signals may stand beside its time vector.
    shared = [found for other in log.blocks if other.rows == block.rows and (found := _own_time(log, other))]
    if len(shared) == 1:
        return shared[0]
    if choice is not None:
        raise InputError(f"{log.path}: {channel.name!r} and the time {choice!r} differ in length. {_ADVICE}")
    return None


def clock_of(log: Log, time: Channel, rows: slice = slice(None)) -> Clock:
    """The checked seconds of a time channel. Rows after its last value belong to longer channels, and are cut."""
    block = log.block_of(time) if time in log else None
    first = rows.start or 0

    def error(row: int, problem: str) -> InputError:
        place = (block or log.blocks[0]).place(first + row)
        return InputError(f"{log.path}, {place}: the time {time.name!r} {problem}")

    seconds = _seconds(log, time, block)[rows]
    known = np.isfinite(seconds)
    if not known.all():
        count = int(known.argmin())
        if not count or known[count:].any():
            raise error(count, "has no value. Fill it in or remove the row.")
        seconds = seconds[:count]
    backwards = seconds[1:] < seconds[:-1]
    if backwards.any():
        row = int(backwards.argmax()) + 1
        raise error(
            row, f"runs backwards, by {seconds[row - 1] - seconds[row]:.6g} s. Sort the rows, or split the file there "
            "if a new recording starts.",
        )  # fmt: skip
    if len(seconds) > 2 and seconds[0] == seconds[-1]:
        raise error(1, f"never advances. {_ADVICE}")
    return Clock(time.name, seconds)


def _words(channel: Channel) -> list[str]:
    name = re.split(r"[./]", re.sub(r"#\d+$", "", channel.name))[-1]
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _stem(channel: Channel) -> str:
    """The name without its group or a unit suffix: `meas.Time_ms` gives `time`."""
    words = _words(channel)
    return "".join(words[:-1] if len(words) > 1 and words[-1] in _SECONDS else words)


def _is_plain_time(channel: Channel) -> bool:
    # A capital T is more often a temperature.
    lower_t = _stem(channel) == "t" and re.search(r"(^|[./])t", channel.name) is not None
    return _stem(channel) in _TIME_WORDS or (lower_t and folded(channel.unit) in {"", *_SECONDS})


def _may_be_time(channel: Channel) -> bool:
    """A stamp, or a number whose name hints at time and which mostly rises, unlike an injection time."""
    if channel.kind != "number":
        return channel.kind == "stamp"
    words, unit = set(_words(channel)), folded(channel.unit)
    if not (words & _HINTS or _SECONDS.get(unit) == 1.0) or (unit and unit not in _SECONDS):
        return False
    steps = np.diff(channel.values[np.isfinite(channel.values)])
    if not len(steps) or np.mean(steps > 0) < (0.05 if words & {"stamp", "timestamp"} else 0.6):
        return False
    if words & _TIME_WORDS and np.mean(steps > 0) >= 0.9:
        return True
    # A counter of operating time stands still now and then, and a clock hardly ever.
    steady = np.mean(np.abs(steps - np.median(steps)) <= 0.2 * np.median(steps))
    return bool(
        (np.mean(steps == 0) <= 0.1 or words & {"stamp", "timestamp"}) and steady >= (0.5 if words & _NAMED else 0.9)
    )


def _own_time(log: Log, block: Block) -> Channel | None:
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
            raise InputError(f"{log.path}: {best.name!r} and {channel.name!r} could each be the time. {_ADVICE}")
    return best


def _seconds(log: Log, time: Channel, block: Block | None) -> Floats:
    if time.kind == "stamp":
        return _with_days(time, block)
    words = _words(time)
    unit = folded(time.unit).strip("-") or (words[-1] if words and words[-1] in _SECONDS else "")
    if not unit and _is_serial_date(time):
        # The serial number resolves about a microsecond.
        return np.round(time.values * _DAY, 4)
    # Of all units, only one makes so large a count a recent date since 1970.
    unit = unit or next((name for name in ("ms", "us", "ns") if 1e9 < time.values[0] * _SECONDS[name] < 4e9), "")
    if unit and unit not in _SECONDS:
        raise InputError(f"{log.path}: the time {time.name!r} is in {time.unit!r}, not a unit of time. {_ADVICE}")
    scale = _SECONDS.get(unit, 1.0)
    return time.values if scale == 1 else time.values * scale


def _is_serial_date(time: Channel) -> bool:
    """A spreadsheet's or MATLAB's count of days: named as a date, or with steps that are round only in seconds."""
    if not (3e4 < time.values[0] < 8e4 or 7.2e5 < time.values[0] < 7.7e5):
        return False

    def is_round(step: float) -> bool:
        return abs(float(f"{step:.1e}") - step) < 2e-3 * step

    step = typical_step(time.values)
    return _stem(time) in {"datetime", *_DATE_WORDS} or (step < 0.05 and is_round(step * _DAY) and not is_round(step))


def _with_days(time: Channel, block: Block | None) -> Floats:
    """A time of day, carried over midnight by a date column or by its fall from late evening to early morning."""
    seconds = time.values
    if not np.all(seconds[np.isfinite(seconds)] < _DAY):
        return seconds
    for other in block.channels if block else ():
        if other is not time and other.kind == "stamp" and _stem(other) in _DATE_WORDS:
            return seconds + other.values // _DAY * _DAY
    midnights = np.diff(seconds, prepend=seconds[0]) < -0.9 * _DAY
    return seconds + _DAY * np.cumsum(midnights)
