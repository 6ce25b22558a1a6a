"""The time between samples, where a spec's `step_range` lets it vary."""

import numpy as np

from estigen.arrays import Floats
from estigen.data.recordings import Recordings
from estigen.spec.schema import Spec


def drawn_steps(shares: Floats, sample_time: float, step_range: tuple[float, float]) -> Floats:
    """From uniform numbers in [0, 1). They are uniform on each side of the sample time, which is their mean."""
    low, high = step_range
    return np.interp(shares, [0, (high - sample_time) / (high - low), 1], [low, sample_time, high])


def elapsed(spec: Spec, recordings: Recordings) -> Floats:
    """The seconds from the start of its run to each row."""
    if spec.step_range is None:
        return recordings.sample_of_row * spec.sample_time
    totals = (np.cumsum(recordings.sensors[first:end, len(spec.sensors)]) for first, end in recordings.spans)
    return np.concatenate([total - total[0] for total in totals])
