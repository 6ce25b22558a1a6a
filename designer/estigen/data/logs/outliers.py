"""Values that are no measurements: codes that stand for a missing value, and gross spikes.

A suspect is reached and left in one jump. It lies far outside the range of the rest of its channel, or that never jumps
nearly so far. It is cleared if another channel responds, as it does to a real pulse or step.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage, special

from estigen.arrays import Bools, Floats, Ints
from estigen.data.logs.noise import resolution, roughness
from estigen.data.logs.witnesses import CHANCE, FEWEST_ROWS, Series, follows, stirs, switches

_LONGEST_SPIKE, _LONGEST_BURST = 3, 30
_MOST_SPIKES = 0.1
"""As a share of the rows."""
_MOST_CODES = 3
"""At each end of the range."""
_FAR = 10
"""In spans of the rest of the channel, or in steps of its resolution."""
_LEAP = 3
"""In the largest jumps that the rest of the channel makes."""
_TAIL = 20
_TOP_COUNTS = {str(2**bits - less) for bits in (15, 16, 31, 32) for less in (0, 1, 2)}


@dataclass(frozen=True, eq=False)
class _Suspects:
    """Rows that stand or fall together. `value` is the one that they share, if they do."""

    rows: Ints
    value: float | None = None
    certain: bool = False

    @property
    def coded(self) -> bool:
        return self.value is not None and _is_code(self.value)


def gross_rows(
    channels: Mapping[str, Series], judged: Collection[str], codes_only: Collection[str] = ()
) -> dict[str, Ints]:
    """The rows that hold no measurement, for each of the `judged` channels that has some."""
    suspects = {name: list(_suspects(series.values, name in codes_only)) for name, series in channels.items()}
    found = {}
    for name in judged:
        values, groups = channels[name].values, suspects[name]
        real = [group for group in groups if _borne_out(group, name, channels, suspects)]
        # Where some pulses are real, so are others that go no further.
        reach = np.concatenate([[], *(values[group.rows] for group in real)])
        gross = [
            group.rows
            for group in groups
            if group not in real and (group.coded or not real or not _within(values, group.rows, reach))
        ]
        if gross:
            found[name] = np.sort(np.concatenate(gross))
    return found


def _borne_out(
    group: _Suspects, name: str, channels: Mapping[str, Series], suspects: Mapping[str, Collection[_Suspects]]
) -> bool:
    kept = _kept(channels[name], [each for each in suspects[name] if each is not group])
    series, rows = channels[name].at(kept), np.searchsorted(kept, group.rows)
    onsets = channels[name].times[_edges(group.rows)[0]]
    for other, channel in channels.items():
        if other == name:
            continue
        # A logger that fails writes its codes into several channels at once, which clears none of them.
        witness = channel.at(_kept(channel, [each for each in suspects[other] if each.coded or _alike(each, group)]))
        if not group.certain and (stirs(witness, onsets) or switches(witness, series, rows)):
            return True
        if follows(witness, series, rows, like_the_rest=group.certain):
            return True
    return False


def _within(values: Floats, rows: Ints, reach: Floats) -> bool:
    middle = np.nanmedian(values)
    return bool(np.abs(values[rows] - middle).max() < 1.5 * np.abs(reach - middle).max())


def listing(values: Floats, places: Iterator[str]) -> str:
    """The first few cells, as "-9999 at line 12, 30 at line 80 and 4 more"."""
    cells = [f"{value:.10g} at {place}" for value, place in zip(values[:8], places, strict=False)]
    return ", ".join(cells) + (f" and {len(values) - len(cells):,} more" if len(values) > len(cells) else "")


def _is_code(value: float) -> bool:
    """Whether it is all nines, the end of an integer's range times a power of ten, or the end of a float's."""
    digits = {f"{abs(value):.{places}e}".split("e")[0].replace(".", "").rstrip("0") for places in (6, 9)}
    nines = any(re.fullmatch("99+" if value < 0 else "999+", text) for text in digits)
    return nines or value in (254, 255) or abs(value) >= 1e30 or not _TOP_COUNTS.isdisjoint(digits)


def _alike(one: _Suspects, other: _Suspects) -> bool:
    """Whether they have the same value, or each its own on the same rows."""
    if one.value is None or other.value is None:
        return False
    return one.value == other.value or (len(one.rows) > 1 and np.array_equal(one.rows, other.rows))


def _suspects(values: Floats, codes_only: bool) -> Iterator[_Suspects]:
    rows = np.flatnonzero(np.isfinite(values))
    # A code can hide a spike, and a spike a code.
    for find in (_plateaus, _spikes, _bursts, _plateaus, _dropouts):
        if len(rows) < FEWEST_ROWS:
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
        if len(rest) < FEWEST_ROWS:
            continue
        step, varied = resolution(rest), _varied(rest)
        for value, gap in gaps.items():
            rows = np.flatnonzero(values == value)
            if _is_code(value):
                suspect = gap > _FAR * step
            else:
                suspect = varied and value != 0 and 1 < len(rows) < 2 * _MOST_SPIKES * len(values)
            if suspect and _abrupt(values, rows):
                yield _Suspects(rows, value, certain=_is_code(value) and gap > _FAR * span and (varied or value < 0))
        return


def _dropouts(values: Floats) -> Iterator[_Suspects]:
    """A rare lowest or highest value, however near the rest, to which a channel jumps as it never does otherwise."""
    for value in (float(values.min()), float(values.max())):
        rows, rest = np.flatnonzero(values == value), values[values != value]
        if not 1 < len(rows) < 0.5 * _MOST_SPIKES * len(values) or not _varied(rest):
            continue
        at_edge = np.diff(values == value)
        jumps = np.abs(np.diff(values))
        # A counter jumps at only one of its edges.
        if np.mean(jumps[at_edge] > _LEAP * jumps[~at_edge].max()) > 0.7 and _abrupt(values, rows):
            yield _Suspects(rows, value)


def _varied(values: Floats) -> bool:
    """Where a channel is only noise or a few levels, a far level may well be its other state."""
    return bool(np.ptp(values) > _FAR * max(resolution(values), 2 * roughness(values)))


def _extremes(values: Floats) -> list[float]:
    """The few lowest distinct values."""
    found = [float(values.min())]
    while len(found) <= _MOST_CODES and (low := values.min(where=values > found[-1], initial=np.inf)) < np.inf:
        found.append(float(low))
    return found


def _bursts(values: Floats) -> Iterator[_Suspects]:
    """Longer runs of spikes, which must be further out."""
    if np.ptp(values) <= 3 * np.ptp(np.quantile(values, [_MOST_SPIKES, 1 - _MOST_SPIKES])):
        return
    for group in _spikes(values, _LONGEST_BURST, spans=3):
        if group.value is None and _varied(np.delete(values, group.rows)):
            yield group


def _spikes(values: Floats, longest: int = _LONGEST_SPIKE, spans: float = 0.5) -> Iterator[_Suspects]:
    """Short excursions that stand apart from the channel's own tail, however heavy that is."""
    course = ndimage.median_filter(values, 2 * longest + 1, mode="mirror")
    # Spikes that happen to crowd together pass the filter.
    low, high = np.quantile(course, [0.002, 0.998])
    beyond = np.maximum(low - values, values - high)
    sizes = np.abs(values - course)
    far = beyond > spans * (high - low)
    if longest == _LONGEST_SPIKE:
        # In a channel that never jumps, a spike need not leave the range.
        far |= sizes > max(_LEAP * np.abs(np.diff(course)).max(), 0.2 * (high - low))
    if high == low or not far.any():
        return
    step = resolution(course) or high - low
    # A switch or a gear may rest on its next few levels only briefly.
    counts = (values - course) / step
    outside = (far | (beyond > 0.1 * (high - low))) & ((sizes > _FAR * step) | (np.abs(counts - counts.round()) > 1e-3))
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
                more = outside & (beyond > high - low) & (sizes > 2 * np.quantile(sizes, 1 - _MOST_SPIKES))
                ends.append(max(last + crowd, int(np.flatnonzero(more[order]).max(initial=0)) + 1))
        for end in ends:
            rows, first = np.sort(order[first:end][outside[order[first:end]]]), end
            outside[rows] = False
            if far[rows].any() and _abrupt(values, rows):
                yield _Suspects(rows, None if np.ptp(values[rows]) else float(values[rows[0]]))


def _steps(logs: Floats, ratio: float) -> Iterator[int]:
    """Of sizes' logarithms, largest first, how many stand above each step that a power-law tail would not have.

    In such a tail, the step below the kth largest is exponential, with a mean of Hill's index over k.
    """
    first, most = 0, min(int(2 * _MOST_SPIKES * len(logs)), len(logs) - _TAIL)
    for end in (np.flatnonzero(-np.diff(logs)[: max(most, 0)] > np.log(ratio)) + 1).tolist():
        count, index = end - first, max(np.mean(logs[end : end + _TAIL - 1] - logs[end + _TAIL - 1]), 1e-3)
        # The chance allows for the index being an estimate, and for the many places where a step could be.
        if count**2 * (1 + count * (logs[end - 1] - logs[end]) / (index * _TAIL)) ** -_TAIL < CHANCE:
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
    unlikely = special.gammainc(count // 2 + 1, expected[count // 2]) < CHANCE**2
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
    return bool(np.mean((jumps > 0.2 * peaks) & (flanks <= 0.1 * jumps + 3 * usual)) >= 0.5)


def _kept(series: Series, groups: Collection[_Suspects]) -> Ints:
    kept: Bools = np.isfinite(series.values)
    for group in groups:
        kept[group.rows] = False
    return np.flatnonzero(kept)
