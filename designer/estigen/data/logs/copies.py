"""Test logs that were made from a training log: rounded, converted, resampled, shifted or cut.

Correlation finds where a piece of the test log may come from, and a short filter of the training rows there is fitted
to it. A copy is then left with nothing but its rounding, or has lost its reference's noise. A repeat of the same test
has noise of its own, which no filter of another log explains.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.signal import oaconvolve

from estigen.arrays import Bools
from estigen.data.logs.noise import levels, resolution, roughness
from estigen.data.logs.witnesses import Series
from estigen.formats.timing import typical_step

_BLOCKS, _PROBED_EVERY = 40, 4
"""A test log is judged in blocks. Fewer in a row than lie between two probes may agree by chance."""
_FEWEST_ROWS, _MOST_ROWS = 48, 512
_MOST_TAPS = 60


@dataclass(frozen=True)
class Track(Series):
    """A channel's rows that have a value."""

    @cached_property
    def period(self) -> float:
        return typical_step(self.times)

    @cached_property
    def quantum(self) -> float:
        return resolution(self.values)

    @cached_property
    def spread(self) -> float:
        return float(self.values.std())

    @cached_property
    def grain(self) -> float:
        """The quantum, unless that is the step of a switch, which is no rounding."""
        return min(self.quantum, 0.1 * self.spread)

    def moves(self, block: tuple[float, float]) -> bool:
        values = self.between(*block).values
        return len(values) >= 4 and bool(np.ptp(values) > 5 * self.grain)

    @cached_property
    def noisy(self) -> bool:
        """Whether it has white noise on a slower course: only that is as rough between far rows as near ones."""
        values = self.values[:100_000]
        return len(values) > _FEWEST_ROWS and roughness(values[::3]) / 1.3 < roughness(values) < 0.3 * values.std()

    def between(self, start: float, end: float) -> "Track":
        rows = slice(*np.searchsorted(self.times, [start, end]))
        return Track(self.times[rows], self.values[rows])


Tracks = Mapping[str, Track]


class Originals:
    """The training logs, by the names of the channels that they share with the test logs."""

    def __init__(self, logs: Sequence[Tracks], references: Sequence[str]) -> None:
        self._logs, self._references = logs, references
        self._lead = max(logs[0], key=lambda name: sum(len(levels(log[name].values)) for log in logs))
        leads = {index: log[self._lead] for index, log in enumerate(logs) if log[self._lead].period}
        # All the logs on one even grid, with their gaps closed up.
        clocks = {
            i: np.cumsum(np.minimum(np.diff(t.times, prepend=t.times[0]), 8 * t.period)) for i, t in leads.items()
        }
        self._step = sum(clock[-1] for clock in clocks.values()) / max(sum(len(c) - 1 for c in clocks.values()), 1)
        grids = {
            i: np.interp(np.arange(0, clock[-1], self._step), clock, leads[i].times) for i, clock in clocks.items()
        }
        self._owners = np.repeat(list(grids), [len(grid) for grid in grids.values()])
        self._times = np.concatenate([[], *grids.values()])
        values = np.concatenate([[], *(np.interp(grid, leads[i].times, leads[i].values) for i, grid in grids.items())])
        self._values = values - values[:1]
        self._running_sums = [np.cumsum(np.append(0, self._values**power)) for power in (1, 2)]

    def copied(self, test: Tracks) -> tuple[float, int]:
        """The share of a test log that is a copy, and a training log that it comes from."""
        lead = test[self._lead]
        if len(lead.times) < _FEWEST_ROWS or not lead.period or not len(self._times):
            return 0.0, 0
        if any(test[name].moves((-np.inf, np.inf)) for name in self._references):
            for index, log in enumerate(self._logs):
                if len(original := log[self._lead].times) and any(
                    all(_rounded(log[name], track, shift) for name, track in test.items())
                    for shift in {0.0, original[0] - lead.times[0]}
                ):
                    return 1.0, index
        labels = max((len(test[name].times) for name in self._references), default=0)
        count = max(min(_BLOCKS, len(lead.times) // _FEWEST_ROWS, labels // 12), 1)
        firsts = np.linspace(0, len(lead.times), count, endpoint=False).astype(np.int64)
        edges = np.append(lead.times[firsts], np.inf)
        # A plant at rest looks the same in any log.
        blocks = [block for block in pairwise(edges) if any(test[name].moves(block) for name in self._references)]
        copied, source = np.zeros(len(blocks), dtype=bool), 0
        fewest = min(_PROBED_EVERY, (len(blocks) + 1) // 2)
        for probed in range(fewest // 2, len(blocks), max(fewest, 1)):
            for index, shift in () if copied[probed] else self._matches(test, blocks[probed]):
                same: Bools = np.array([self._explains(self._logs[index], test, shift, block) for block in blocks])
                if same.sum() >= fewest and _distinctive(
                    test, blocks[same.argmax()][0], blocks[-1 - same[::-1].argmax()][1]
                ):
                    copied, source = copied | same, index
                    break
        return float(copied.mean()) if blocks else 0.0, source

    def _matches(self, test: Tracks, block: tuple[float, float]) -> Iterator[tuple[int, float]]:
        """Training logs that explain the block, each with the seconds from the test's clock to its own."""
        lead = test[self._lead]
        piece = lead.between(*block)
        for place in self._likely_places(piece):
            index = int(self._owners[place])
            original, rough = self._logs[index][self._lead], self._times[place] - piece.times[0]
            # A copy keeps its clock, or it starts on a row of the original, or all its rows are rows of the original.
            shifts = [0.0] * bool(abs(rough) < 3 * max(self._step, lead.period))
            for anchor in (piece.times[0], lead.times[0]):
                row = np.searchsorted(original.times, anchor + rough)
                shifts += list(original.times[max(row - 2, 0) : row + 2] - anchor)
            if shifts:
                shift = min(shifts, key=lambda shift: _fit(original, piece, shift, reach=0)[0])
                if self._explains(self._logs[index], test, shift, block):
                    yield index, shift

    def _likely_places(self, piece: Track) -> Iterator[int]:
        """Where the training grid correlates best with the piece."""
        width = int(min((piece.times[-1] - piece.times[0]) / self._step, 16 * _MOST_ROWS, len(self._values)))
        probe = np.interp(piece.times[0] + self._step * np.arange(width), piece.times, piece.values)
        if width < 8 or not np.ptp(probe):
            return
        sums, squares = self._running_sums
        spreads = squares[width:] - squares[:-width] - (sums[width:] - sums[:-width]) ** 2 / width
        products = oaconvolve(self._values, (probe - probe.mean())[::-1], "valid")
        scores = products**2 / np.maximum(spreads, 1e-14 * squares[-1] + 1e-300)
        for _ in range(3):
            yield (place := int(scores.argmax()))
            scores[max(place - 4, 0) : place + 5] = 0

    def _explains(self, log: Tracks, test: Tracks, shift: float, block: tuple[float, float]) -> bool:
        verdicts = {}
        for name, track in test.items():
            original, piece = log[name], track.between(*block)
            if not track.moves(block):
                continue
            ratio = track.period / (original.period or np.inf)
            left, gain = _fit(original, piece, shift, min(int(4 + 2 * ratio), _MOST_TAPS // 2, len(piece.times) // 12))
            if name in self._references and original.noisy and left < 0.4 * roughness(piece.values):
                return True
            # Between like logs, a difference of one count is a different measurement and no rounding.
            alike = np.allclose([ratio, gain, track.quantum / (original.quantum or np.inf)], 1, atol=[0.05, 0.05, 1e-3])
            rounding = (0.01 if alike else 0.4) * max(track.quantum, gain * original.quantum)
            verdicts[name] = left <= min(rounding, 0.1 * track.spread) + 1e-7 * np.abs(piece.values).max()
        return all(verdicts.values()) and not verdicts.keys().isdisjoint(self._references)


def _rounded(original: Track, track: Track, shift: float) -> bool:
    """Whether every row is the original's but for rounding. That settles it even for a plain signal without noise."""
    if not len(original.times) or not len(track.times):
        return False
    rows = slice(None, None, len(track.times) // (16 * _MOST_ROWS) + 1)
    nearest = np.searchsorted(original.times, track.times[rows] + shift - 0.5 * original.period)
    errors = np.abs(original.values.take(nearest, mode="clip") - track.values[rows])
    return bool(errors.max() <= 0.51 * max(original.grain, track.grain) + 1e-7 * np.abs(track.values[rows]).max())


def _fit(original: Track, piece: Track, shift: float, reach: int) -> tuple[float, float]:
    """The RMS that a filter of the original's rows within `reach` leaves of the piece, and the filter's gain."""
    rows = slice(None, None, len(piece.times) // _MOST_ROWS + 1)
    times, values = piece.times[rows] + shift, piece.values[rows]
    if not original.period:
        return np.inf, 0.0
    last = len(original.times) - 1
    before = np.searchsorted(original.times, times + 1e-4 * original.period, side="right") - 1
    inside = (before >= 0) & (times < original.times[last] + original.period)
    if inside.mean() < 0.8:
        return np.inf, 0.0
    times, values, before = times[inside], values[inside], before[inside]
    steps = np.maximum(original.times.take(before + 1, mode="clip") - original.times[before], 1e-9 * original.period)
    phases = np.clip((times - original.times[before]) / steps, 0, 1)
    level = original.values[before]
    taps = [original.values.take(before + lag, mode="clip") - level for lag in range(-reach, reach + 2) if lag]
    # Interpolation weighs the next rows by the phase between them.
    columns = np.column_stack(
        [level, *taps[: 2 * reach], *(phases * tap for tap in taps[max(reach - 2, 0) : reach + 3])]
    )
    columns, values = columns - columns.mean(axis=0), values - values.mean()
    weights, _, rank, _ = np.linalg.lstsq(columns, values, rcond=1e-10)
    freedom = len(values) - rank - 1
    return float(np.linalg.norm(values - columns @ weights) / np.sqrt(freedom)) if freedom > 0 else np.inf, abs(
        weights[0]
    )


def _distinctive(test: Tracks, start: float, end: float) -> bool:
    """Whether a channel is more than a few ramps, decays and sines, which are alike in logs that have no noise."""
    for track in test.values():
        values = track.between(start, end).values
        if (width := len(values) // 12) >= 8:
            pieces = values[: 12 * width].reshape(12, width)
            floor = max(track.grain, 1e-7 * np.abs(values).max())
            if np.linalg.svd(pieces, compute_uv=False)[6] > 0.6 * floor * np.sqrt(width):
                return True
    return False
