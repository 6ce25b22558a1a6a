"""What a log holds, channel by channel."""

from dataclasses import dataclass

import numpy as np

from estigen.errors import InputError
from estigen.formats.channels import Channel, Log
from estigen.formats.resample import gap_limit
from estigen.formats.timing import (
    Clock,
    TimeChoice,
    clock_of,
    paired_times,
    scenario_starts,
    time_channel,
    typical_step,
)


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
class LogSurvey:
    channels: list[ChannelSurvey]
    problems: list[str]
    notes: list[str]


def survey(log: Log, time: TimeChoice = None) -> LogSurvey:
    """Every channel's rate, range and gaps. Flaws are collected, so that one does not hide the rest of the file."""
    if time and not any(clock and clock.name == time for b in log.blocks for clock in (b.clock, b.default_clock)):
        log.channel(time)
    clocks: dict[Channel, Clock] = {}
    found, problems, notes = [], {}, {}
    for block in log.blocks:
        paired = paired_times(block)
        # A group that runs over the crank angle is no flaw in a file that has others.
        aside = block.untimed and not time and not all(other.untimed for other in log.blocks)
        if aside:
            notes[f"{block.untimed}, not by time."] = True
        clock = None
        for index, channel in enumerate(block.channels):
            try:
                if (paired or not index) and not aside:
                    clock = None
                    if source := time_channel(log, channel, time):
                        starts = scenario_starts(log, source)
                        clock = clocks[source] = clocks.get(source) or clock_of(log, source, restarts=starts)
                        if len(starts):
                            notes[f"The log holds {len(starts) + 1:,} scenarios, each with its own time."] = True
            except InputError as error:
                problems[str(error)] = True
            try:
                found.append(_channel(channel, block.rows, clock))
            except InputError as error:
                problems[str(error)] = True
                found.append(ChannelSurvey(channel, block.rows, flawed=True))
    return LogSurvey(found, list(problems), list(notes))


def _channel(channel: Channel, rows: int, clock: Clock | None) -> ChannelSurvey:
    if channel.kind in ("text", "array") or (channel.kind == "stamp" and not (clock and clock.name == channel.name)):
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
    span = (float(times.min()), float(times.max()))
    return ChannelSurvey(channel, count, rows - count, extent, clock.name, period, span, gaps, int(np.sum(steps == 0)))
