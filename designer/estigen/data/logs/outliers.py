"""Values that are no measurements: codes that stand for a missing value, and gross spikes.

A suspect lies far outside the range of the rest of its channel, and is reached and left in one jump. It is cleared if
another channel stirs at the same moments, as it does for a real pulse or step.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage, special

from estigen.arrays import Bools, Floats, Ints
from estigen.data.logs.noise import resolution, roughness
from estigen.formats.timing import typical_step

_FEWEST_ROWS = 30
_LONGEST_SPIKE = 3
_MOST_SPIKES = 0.1
"""As a share of the rows."""
_MOST_CODES = 3
"""At each end of the range."""
_FAR = 10
"""In spans of the rest of the channel, or in steps of its resolution."""
_CHANCE = 1e-3
"""What is less likely than this is not put down to chance."""
_TAIL = 20
_TOP_COUNTS = {str(2**bits - less) for bits in (15, 16, 31, 32) for less in (0, 1, 2)}


@dataclass(frozen=True)
class Series:
    """A channel's values, NaN where it has none, at times that never decrease."""

    times: Floats
    values: Floats


@dataclass(frozen=True)
class _Suspects:
    """Rows that stand or fall together. `value` is the one that they share, if they do."""

    rows: Ints
    value: float | None = None
    certain: bool = False

    @property
    def coded(self) -> bool:
        return self.value is not None and _is_code(self.value)


def gross_rows(channels: Mapping[str, Series], judged: Collection[str], codes_only: bool = False) -> dict[str, Ints]:
    """The rows that hold no measurement, for each of the `judged` channels that has some."""
    suspects = {name: list(_suspects(series.values, codes_only)) for name, series in channels.items()}
    found = {}
    for name in judged:
        gross = []
        for group in suspects[name]:
            # A logger that fails writes its codes into several channels at once, which clears none of them.
            witnesses = (
                _without(series, [each for each in suspects[other] if each.coded or _same_value(each, group)])
                for other, series in channels.items()
                if other != name
            )
            onsets = channels[name].times[_edges(group.rows)[0]]
            if group.certain or not any(_stirs(each, onsets) for each in witnesses):
                gross.append(group.rows)
        if gross:
            found[name] = np.sort(np.concatenate(gross))
    return found


def listing(values: Floats, places: Iterator[str]) -> str:
    """The first few cells, as "-9999 at line 12, 30 at line 80 and 4 more"."""
    cells = [f"{value:.10g} at {place}" for value, place in zip(values[:8], places, strict=False)]
    return ", ".join(cells) + (f" and {len(values) - len(cells):,} more" if len(values) > len(cells) else "")


def _is_code(value: float) -> bool:
    """Whether it is all nines, the end of an integer's range times a power of ten, or the end of a float's."""
    digits = {f"{abs(value):.{places}e}".split("e")[0].replace(".", "").rstrip("0") for places in (6, 9)}
    nines = any(re.fullmatch("99+" if value < 0 else "999+", text) for text in digits)
    return nines or value in (254, 255) or abs(value) >= 1e30 or not _TOP_COUNTS.isdisjoint(digits)


def _same_value(one: _Suspects, other: _Suspects) -> bool:
    return one.value is not None and one.value == other.value


def _suspects(values: Floats, codes_only: bool) -> Iterator[_Suspects]:
    rows = np.flatnonzero(np.isfinite(values))
    # A code can hide a spike, and a spike a code.
    for find in (_plateaus, _spikes, _plateaus):
        if len(rows) < _FEWEST_ROWS:
            return
        groups = list(find(values[rows]))
        for group in groups:
            if group.coded or not codes_only:
                yield _Suspects(rows[group.rows], group.value, group.certain)
        if groups:
            rows = np.delete(rows, np.concatenate([group.rows for group in groups]))


def _plateaus(values: Floats) -> Iterator[_Suspects]:
    """The extreme values that are codes, or so far off that they must be, however long they last."""
    lows, highs = _extremes(values), [-value for value in _extremes(-values)]
    for low, high in sorted(product(range(len(lows)), range(len(highs))), key=sum, reverse=True):
        span = highs[high] - lows[low]
        gaps = {value: lows[low] - value for value in lows[:low]} | {
            value: value - highs[high] for value in highs[:high]
        }
        if span <= 0 or not gaps or any(gap <= span * (0.5 if _is_code(v) else _FAR) for v, gap in gaps.items()):
            continue
        rest = values[(values >= lows[low]) & (values <= highs[high])]
        if len(rest) < _FEWEST_ROWS:
            continue
        # Where the rest is only noise or a few levels, a far level may well be the channel's other state.
        step = resolution(rest)
        varied = span > _FAR * max(step, 2 * roughness(rest))
        for value, gap in gaps.items():
            rows = np.flatnonzero(values == value)
            if _is_code(value):
                suspect = gap > _FAR * step
            else:
                suspect = varied and value != 0 and 1 < len(rows) < 2 * _MOST_SPIKES * len(values)
            if suspect and _abrupt(values, rows):
                yield _Suspects(rows, value, certain=_is_code(value) and gap > _FAR * span and (varied or value < 0))
        return


def _extremes(values: Floats) -> list[float]:
    """The few lowest distinct values."""
    found = [float(values.min())]
    while len(found) <= _MOST_CODES and (low := values.min(where=values > found[-1], initial=np.inf)) < np.inf:
        found.append(float(low))
    return found


def _spikes(values: Floats) -> Iterator[_Suspects]:
    """Short excursions that stand apart from the channel's own tail, however heavy that is."""
    course = ndimage.median_filter(values, 2 * _LONGEST_SPIKE + 1, mode="mirror")
    # Spikes that happen to crowd together pass the filter.
    low, high = np.quantile(course, [0.002, 0.998])
    beyond = np.maximum(low - values, values - high)
    if not 0 < 0.5 * (high - low) < beyond.max():
        return
    sizes, step = np.abs(values - course), resolution(course) or high - low
    # A switch or a gear may rest on its next few levels only briefly.
    counts = (values - course) / step
    outside = (beyond > 0.1 * (high - low)) & ((sizes > _FAR * step) | (np.abs(counts - counts.round()) > 1e-3))
    # The course of a fast signal is narrower than the signal itself.
    outside &= sizes > 2 * np.quantile(sizes, 1 - 1.5 * _MOST_SPIKES)
    sizes = np.maximum(sizes, min(step, 0.01 * (high - low)))
    # Real pulses within the range can hide a spike among the jumps, but not in its distance from the middle.
    for measure, ratio in ((sizes, 2), (np.maximum(beyond + (high - low) / 2, sizes.min()), 3)):
        order = np.argsort(-measure)[: len(values) // 2]
        logs, first = np.log(measure[order]), 0
        ends = list(_steps(logs, ratio))
        if measure is sizes:
            last = max(ends, default=0)
            if crowd := _crowd(logs[last:], int(outside[order[last:]].sum())):
                # Once there is such a crowd, whatever is a whole span outside belongs to it.
                far = outside & (beyond > high - low) & (sizes > 2 * np.quantile(sizes, 1 - _MOST_SPIKES))
                ends.append(max(last + crowd, int(np.flatnonzero(far[order]).max(initial=0)) + 1))
        for end in ends:
            rows, first = np.sort(order[first:end][outside[order[first:end]]]), end
            outside[rows] = False
            if len(rows) and beyond[rows].max() > 0.5 * (high - low) and _abrupt(values, rows):
                yield _Suspects(rows, None if np.ptp(values[rows]) else float(values[rows[0]]))


def _steps(logs: Floats, ratio: float) -> Iterator[int]:
    """Of sizes' logarithms, largest first, how many stand above each step that a power-law tail would not have.

    In such a tail, the step below the kth largest is exponential, with a mean of Hill's index over k.
    """
    first, most = 0, min(int(2 * _MOST_SPIKES * len(logs)), len(logs) - _TAIL)
    for end in (np.flatnonzero(-np.diff(logs)[: max(most, 0)] > np.log(ratio)) + 1).tolist():
        count, index = end - first, max(np.mean(logs[end : end + _TAIL - 1] - logs[end + _TAIL - 1]), 1e-3)
        # The chance allows for the index being an estimate, and for the many places where a step could be.
        if count**2 * (1 + count * (logs[end - 1] - logs[end]) / (index * _TAIL)) ** -_TAIL < _CHANCE:
            yield (first := end)


def _crowd(logs: Floats, count: int) -> int:
    """How many of about `count` largest sizes are far more than the tail further down lets one expect.

    Many spikes of all sizes leave no step.
    """
    start = 2 * count + 4
    if not 1 < count <= 2 * _MOST_SPIKES * len(logs) or len(body := logs[start : 4 * start + _TAIL]) < 2:
        return 0
    # The tail is taken as heavier than it looks, and at most as a little heavier than Cauchy's.
    index = min(1.5 * (body[0] - body[-1]) / np.log(1 + len(body) / start) + 0.05, 1.2)
    expected = start * np.exp((body[0] - logs[:start]) / index)
    unlikely = special.gammainc(count // 2 + 1, expected[count // 2]) < _CHANCE**2
    return int(np.count_nonzero(expected < 0.05 * count)) if unlikely else 0


def _edges(rows: Ints) -> tuple[Ints, Ints]:
    """The first and the last row of each run of rows."""
    apart = np.diff(rows) > 1
    return rows[np.append(True, apart)], rows[np.append(apart, True)]


def _abrupt(values: Floats, rows: Ints) -> bool:
    """Whether the rows have no flanks, as a real peak has."""
    firsts, lasts = _edges(rows)
    rest, places = np.delete(values, rows), firsts - np.searchsorted(rows, firsts)
    earlier, before, after, later = (rest.take(places + offset, mode="clip") for offset in (-3, -1, 0, 2))
    jumps = np.minimum(np.abs(values[firsts] - before), np.abs(values[lasts] - after))
    peaks = np.maximum.reduceat(np.abs(values[rows] - np.repeat(before, lasts - firsts + 1)), firsts - places)
    flanks = np.maximum(np.abs(before - earlier), np.abs(after - later))
    usual = np.median(np.abs(rest[2:] - rest[:-2]))
    return bool(np.mean((jumps > 0.5 * peaks) & (flanks <= 0.1 * jumps + 3 * usual)) >= 0.5)


def _without(series: Series, groups: Collection[_Suspects]) -> Series:
    kept: Bools = np.isfinite(series.values)
    for group in groups:
        kept[group.rows] = False
    return Series(series.times[kept], series.values[kept])


def _stirs(witness: Series, moments: Floats) -> bool:
    """Whether a channel bends more around those moments than elsewhere, by Fisher's method at a few time scales."""
    count, times = len(witness.times), witness.times
    if count < _FEWEST_ROWS:
        return False
    elsewhere = times[:: count // 4000 + 1]
    following = np.searchsorted(moments, elsewhere)
    distances = np.minimum(*(np.abs(moments.take(following - back, mode="clip") - elsewhere) for back in (0, 1)))
    for stride in (1, 4, 16):
        offsets = np.arange(-4, 5) * stride * typical_step(times)
        # Where the moments leave little else, the comparison is with the quarter that is furthest from them.
        calm = elsewhere[distances >= min(1.2 * offsets[-1], np.quantile(distances, 0.75))]
        around, usual = (
            np.abs(np.diff(np.interp(at[:, None] + offsets, times, witness.values), 2)).max(axis=1)
            for at in (moments[:: len(moments) // 100 + 1], calm)
        )
        shares = 1 - np.searchsorted(np.sort(usual), around * (1 - 1e-9)) / len(usual)
        # Even the largest bend of a short log is near a given moment fairly often, but is still worth believing.
        shares = np.maximum(shares, 8 * stride / count if stride > 1 else _CHANCE)
        if special.gammaincc(len(shares), -np.log(np.minimum(shares, 1)).sum()) < 3 * _CHANCE / np.sqrt(len(shares)):
            return True
    return False
