"""What a log holds, channel by channel."""

from dataclasses import dataclass

import numpy as np

from estigen.errors import InputError
from estigen.logs.channels import Channel, Log
from estigen.logs.resample import gap_limit
from estigen.logs.timing import Clock, TimeChoice, clock_of, time_channel, typical_step


@dataclass(frozen=True)
class ChannelSurvey:
    """`period`, `span` and `gaps` (start and length) are in seconds. `flawed` ones cannot be read."""

    channel: Channel
    samples: int
    absent: int = 0
    extent: tuple[float, float] | None = None
    time: str = ""
    period: float = 0.0
    span: tuple[float, float] | None = None
    gaps: tuple[tuple[float, float], ...] = ()
    repeats: int = 0
    flawed: bool = False


@dataclass(frozen=True)
class Survey:
    channels: list[ChannelSurvey]
    problems: list[str]


def survey(log: Log, time: TimeChoice = None) -> Survey:
    """Every channel's rate, range and gaps. Flaws are collected, so that one does not hide the rest of the file."""
    if time:
        log.channel(time)
    clocks: dict[Channel, Clock] = {}
    found, problems = [], {}
    for block in log.blocks:
        paired = any("#" in channel.name for channel in block.channels)
        clock = None
        for index, channel in enumerate(block.channels):
            try:
                if paired or not index:
                    clock = None
                    if source := time_channel(log, channel, time):
                        clock = clocks[source] = clocks.get(source) or clock_of(log, source)
            except InputError as error:
                problems[str(error)] = True
            try:
                found.append(_channel(channel, block.rows, clock))
            except InputError as error:
                problems[str(error)] = True
                found.append(ChannelSurvey(channel, block.rows, flawed=True))
    return Survey(found, list(problems))


def _channel(channel: Channel, rows: int, clock: Clock | None) -> ChannelSurvey:
    if channel.kind == "text" or (channel.kind == "stamp" and not (clock and clock.name == channel.name)):
        return ChannelSurvey(channel, rows)
    values = np.asarray(channel.read())
    known = np.isfinite(values)
    count = int(known.sum())
    extent = (float(values[known].min()), float(values[known].max())) if count and channel.kind == "number" else None
    times = clock.seconds[known[: len(clock.seconds)]] if clock else np.empty(0)
    if clock is None or not len(times):
        return ChannelSurvey(channel, count, rows - count, extent)
    times = times - clock.origin
    period, steps = typical_step(times), np.diff(times)
    gaps = tuple((float(times[row]), float(steps[row])) for row in np.flatnonzero(steps > gap_limit(period, 0.0)))
    span = (float(times[0]), float(times[-1]))
    return ChannelSurvey(channel, count, rows - count, extent, clock.name, period, span, gaps, int(np.sum(steps == 0)))
