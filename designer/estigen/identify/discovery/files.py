"""Arranging the channels and arrays of data files into the fields and axes of experiments."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from estigen.arrays import Floats
from estigen.errors import InputError, suggest
from estigen.formats.channels import Channel, Log
from estigen.formats.dialect import UNSTATED, Dialect
from estigen.formats.read import ARRAY_SUFFIXES, read_arrays, read_log
from estigen.formats.resample import TimedSignal, signals_of
from estigen.formats.timing import Clock, clock_of, find_time, scenario_starts, seconds_of_time, time_channel
from estigen.identify.discovery.terms import TIME

_EACH = "[*]"


@dataclass(frozen=True)
class ExperimentFile:
    """One experiment as read: its axes in the order of the arrays', and the signals with their units."""

    axes: Mapping[str, Floats]
    signals: Mapping[str, Any]
    units: Mapping[str, str]


def named(text: str, option: str) -> dict[str, str]:
    """`u=usol, v` as {symbol: name in the file}. Without `=`, the symbol is the name in letters that C takes."""
    names: dict[str, str] = {}
    for item in filter(None, map(str.strip, split_list(text))):
        symbol, _, source = map(str.strip, item.partition("="))
        symbol = symbol if source else _symbol(item)
        if symbol in names:
            raise InputError(f"{option} names {symbol!r} twice. Name each once.")
        names[symbol] = source or item
    return names


def split_list(text: str) -> list[str]:
    """The parts between the commas that stand outside brackets."""
    parts, depth = [""], 0
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        if letter == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += letter
    return parts


def _symbol(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name)
    spelt = "".join(c if c.isascii() else unicodedata.name(c, " ").split(" ")[-1].lower() * c.isalpha() for c in plain)
    symbol = re.sub(r"\W+", "_", spelt).strip("_")
    return symbol if symbol[:1].isalpha() else f"s{symbol}"


def named_axes(text: str, taken: Sequence[str]) -> dict[str, str]:
    """The same for axes. Time becomes `t`, and each space axis one letter, to keep derivatives' names short."""
    axes = named(text, "--axes")
    times = [TIME] if TIME in axes else [s for s in axes if len(axes) == 1 or s == "T" or "time" in s.lower()]
    if axes and len(times) != 1:
        raise InputError(f"--axes {text}: which is time? Write it as t=NAME.")
    letters = (letter for letter in "xyzrsqabcdefghijklmnop" if letter not in (*axes, *taken))
    return {TIME if s in times else s if len(s) == 1 else next(letters, s): source for s, source in axes.items()}


def read_tables(
    path: Path, signals: Mapping[str, str], axes: Mapping[str, str], dialect: Dialect = UNSTATED
) -> list[ExperimentFile]:
    """A file's experiments: one, or one for each scenario or for each cell that `[*]` in the names stands for."""
    if len(axes) > 1 and path.suffix.lower() in ARRAY_SUFFIXES:
        arrays = {
            name if not isinstance(value, list) else f"{name}[{index}]": item
            for name, value in read_arrays(path).items()
            for index, item in enumerate(value if isinstance(value, list) else [value])
        }
        cells = list(_cells(signals, axes, list(arrays)))
        if any(np.ndim(arrays.get(source, 0)) > 1 for source in cells[0][0].values()):
            return [_gridded(path, arrays, *cell) for cell in cells]
    log = read_log(path, dialect)
    cells = list(_cells(signals, axes, log.names))
    if len(axes) > 1:
        return [_long(log, *cell) for cell in cells]
    return [table for cell in cells for table in _wide(log, *cell)]


def _cells(
    signals: Mapping[str, str], axes: Mapping[str, str], known: Sequence[str]
) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    patterns = [source for source in signals.values() if _EACH in source]
    for index in count():
        if index and not (patterns and patterns[0].replace(_EACH, f"[{index}]") in known):
            return
        first, second = (
            {k: source.replace(_EACH, f"[{index}]") for k, source in each.items()} for each in (signals, axes)
        )
        yield first, second


def _wide(log: Log, signals: Mapping[str, str], axes: Mapping[str, str]) -> list[ExperimentFile]:
    """One column per signal."""
    for source in signals.values():
        found = log.find(source)
        if found.kind == "array" if found else log.find(f"{source}[0]"):
            raise InputError(
                f"{log.path}: {source!r} has several axes or cells. Name its axes, as in --axes x,t, "
                f"or pick a column, as in u={source}[0]."
            )
    channels = {symbol: log.channel(source) for symbol, source in signals.items()}
    time = None if axes.get(TIME) == TIME and not find_time(log, TIME) else axes.get(TIME)
    first = next(iter(channels.values()))
    clock = time_channel(log, first, time)
    _check_distinct(log, signals, channels, clock)
    starts = scenario_starts(log, clock).tolist() if clock else []
    parts = pairwise([0, *starts, log.block_of(first).rows]) if starts else [None]
    return [_on_one_axis(log, signals_of(log, channels, time, rows)) for rows in parts]


def _check_distinct(log: Log, names: Mapping[str, str], channels: Mapping[str, Channel], time: Channel | None) -> None:
    """Letter case is forgiven, but `T` is not the time `t`, nor `U` a `u` that is in use."""
    for symbol, name in names.items():
        channel = channels[symbol]
        taken = channel is time or any(channels[other] is channel for other in channels if other != symbol)
        if taken and name not in (channel.name, *channel.aliases):
            raise InputError(
                f"{log.path}: no channel {name!r}. There is {channel.name!r}, but it has another use. Check the name."
            )


def _on_one_axis(log: Log, timed: Mapping[str, TimedSignal]) -> ExperimentFile:
    """Signals on different clocks share all their times, and have gaps at each other's."""
    clocks = {}
    for symbol, signal in timed.items():
        if signal.clock is None:
            raise InputError(f"{log.path}: no channel is clearly the time of {signal.name!r}. Name it: --axes t=NAME.")
        clocks[symbol] = signal.clock.seconds - signal.clock.origin
        if np.mean(np.diff(clocks[symbol][signal.known], prepend=-np.inf) == 0) > 0.05:
            raise InputError(
                f"{log.path}: the time {signal.clock.name!r} has many repeated values. "
                "Name the space axes of a field, as in --axes x,t, or export the time with more digits."
            )
    times = np.unique(np.concatenate(list(clocks.values())))
    columns = {symbol: np.full(len(times), np.nan) for symbol in timed}
    for symbol, signal in timed.items():
        columns[symbol][np.searchsorted(times, clocks[symbol][signal.known])] = signal.values[signal.known]
    return ExperimentFile({TIME: times}, columns, {symbol: signal.unit for symbol, signal in timed.items()})


def _long(log: Log, signals: Mapping[str, str], axes: Mapping[str, str]) -> ExperimentFile:
    """One row per grid point, in any order."""
    channels = {symbol: log.channel(source) for symbol, source in signals.items()}
    for symbol, source in axes.items():
        unnamed_time = source == TIME and not find_time(log, TIME)
        time = time_channel(log, next(iter(channels.values()))) if unnamed_time else None
        channels[symbol] = time or log.channel(source)
    _check_distinct(log, signals, channels, None)
    if len({len(channel.values) for channel in channels.values()}) > 1:
        lengths = ", ".join(f"{channel.name} {len(channel.values)}" for channel in channels.values())
        raise InputError(f"{log.path}: the columns differ in length ({lengths}). Give one row for each grid point.")
    place, grid, indices = log.block_of(next(iter(channels.values()))).place, {}, []
    for symbol in axes:
        if not (known := np.isfinite(values := channels[symbol].values)).all():
            raise InputError(f"{log.path}, {place(int(known.argmin()))}: {axes[symbol]!r} has no value. Fill it in.")
        grid[symbol], index = np.unique(values, return_inverse=True)
        indices.append(index)
    shape = tuple(len(points) for points in grid.values())
    if prod(shape) > 5 * len(indices[0]):
        raise InputError(
            f"{log.path}: the {len(indices[0]):,} rows are not on a grid: the axes have {shape} different values. "
            "Round the coordinates, or give each grid as its own file."
        )
    cells = np.ravel_multi_index(indices, shape)
    if len(firsts := np.unique(cells, return_index=True)[1]) < len(cells):
        row = int(np.setdiff1d(np.arange(len(cells)), firsts)[0])
        raise InputError(f"{log.path}, {place(row)}: the grid point is repeated. Remove it, or name a further axis.")
    arrays = {symbol: np.full(shape, np.nan) for symbol in signals}
    for symbol, array in arrays.items():
        array.ravel()[cells] = channels[symbol].values
    grid[TIME] = _seconds(log, channels[TIME], grid[TIME])
    return ExperimentFile(grid, arrays, {symbol: channel.unit for symbol, channel in channels.items()})


def _seconds(log: Log, channel: Channel, times: Floats) -> Floats:
    clock = clock_of(log, replace(channel, read=lambda: times))
    return clock.seconds - clock.origin


def _gridded(
    path: Path, arrays: Mapping[str, Any], signals: Mapping[str, str], axes: Mapping[str, str]
) -> ExperimentFile:
    """One array per signal. Its axes are those of `--axes`, in any order that their lengths make plain."""
    for source in (*signals.values(), *axes.values()):
        if source not in arrays:
            raise InputError(f"{path}: no array {source!r}. {suggest(source, arrays)} Write SYMBOL=NAME to rename one.")
    grid = {symbol: arrays[source] for symbol, source in axes.items()}
    times = np.ravel(grid[TIME])
    if times.size and times.dtype.kind != "c":
        seconds = seconds_of_time(path, Channel(axes[TIME], lambda: times))
        grid[TIME] = (seconds - Clock(axes[TIME], seconds).origin).reshape(grid[TIME].shape)
    lengths = [points.size for points in grid.values()]
    fields = {symbol: arrays[source] for symbol, source in signals.items()}
    for symbol, array in fields.items():
        if len(set(lengths)) == len(lengths) and sorted(array.shape) == sorted(lengths):
            fields[symbol] = array.transpose([array.shape.index(length) for length in lengths])
    return ExperimentFile(grid, fields, {})
