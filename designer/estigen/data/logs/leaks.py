"""Ways in which logs make an estimator look better than it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.data.logs.wiring import Wiring
from estigen.data.recordings import Recordings

_STRETCH = 16
_TELLTALE = 0.02


@dataclass(frozen=True)
class Repetition:
    """The share of a test log that also occurs in training, and a training run where it does."""

    share: float
    run: str


def shared_share(training: Recordings, tests: Sequence[Recordings]) -> list[Repetition]:
    """Finds copies under any name or format, by stretches of samples that are equal in single precision."""
    if not tests:
        return []
    known = _fingerprints(training)
    ordered = np.sort(known)
    found = []
    for test in tests:
        probes = _fingerprints(test)[::_STRETCH]
        probes = probes[probes != 0]
        hits = probes[np.searchsorted(ordered, probes, side="right") > np.searchsorted(ordered, probes)]
        row = np.argmax(known == hits[0]) if len(hits) else 0
        run = int(np.searchsorted(training.edges, row, side="right")) - 1
        found.append(Repetition(len(hits) / max(len(probes), 1), training.names[run]))
    return found


def _fingerprints(recordings: Recordings) -> Ints:
    """A hash of each stretch of rows; 0 where the rows mostly stand still, as they do in any log of a plant at rest."""
    rows = np.zeros(len(recordings.sensors), dtype=np.uint64)
    for column in (*recordings.sensors.T, *recordings.targets.T):
        rows += np.nan_to_num(column.astype(np.float32) + np.float32(0)).view(np.uint32)
        rows *= np.uint64(0x9E3779B97F4A7C15)
        rows ^= rows >> np.uint64(29)
    sums, moves = np.cumsum(rows), np.cumsum(np.diff(rows, prepend=rows[:1]) != 0)
    moving = moves[_STRETCH:] - moves[:-_STRETCH] > _STRETCH // 2
    return np.where(moving, sums[_STRETCH:] - sums[:-_STRETCH], 0)


def giveaways(wiring: Wiring, training: Recordings) -> Iterator[str]:
    """A sentence for each target that the sensors give away, by the spec's expressions or by the data."""
    advice = "Unless the production part has it too, remove it from [sensors]."
    reads = {name: set(wiring.channels_in(expression)) for name, expression in wiring.sensors.items()}
    for truth, (target, expression) in zip(training.targets.T, wiring.targets.items(), strict=True):
        needs = set(wiring.channels_in(expression))
        now = {name: used for name, used in reads.items() if used & needs and not wiring.lags.get(name)}
        if now and needs <= set().union(*now.values()):
            sensors, channels = " with ".join(now), ", ".join(sorted(needs))
            yield f"The sensor {sensors} gives the target {target} away: both read {channels}. {advice}"
            continue
        rows = np.flatnonzero(np.isfinite(truth))
        rows = rows[:: len(rows) // 20_000 + 1]
        for name, values in zip(wiring.sensors, training.sensors[rows].T, strict=False):
            if (left := _unexplained(values, truth[rows])) < _TELLTALE:
                yield (
                    f"The sensor {name} gives the target {target} away: alone, it tells the target to within "
                    f"{left:.1%} of its spread. {advice}"
                )


def _unexplained(values: Floats, truth: Floats) -> float:
    """The share of the truth's deviation that a cubic in the values leaves."""
    if not values.std() > 0 or not truth.std() > 0:
        return 1.0
    powers = np.vander((values - values.mean()) / values.std(), 4)
    return float(np.std(truth - powers @ np.linalg.lstsq(powers, truth)[0]) / truth.std())
