"""Runs as an estimator sees them after a reset while the plant keeps going."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from estigen.arrays import Bools, Ints
from estigen.data.recordings import Recordings, rows_of

_LATEST = 0.7
"""A reset falls within this share of its run, which leaves time to recover."""
FEWEST_RESETS = 30
"""A start that goes wrong is rare and costly, so it takes many starts to see one."""


def reset_spans(recordings: Recordings, count: int, rng: np.random.Generator, longest: int | None = None) -> Ints:
    """(count, 2): the first and the end row of stretches that start at random times, shared evenly among the runs."""
    runs = np.sort(np.resize(rng.permutation(len(recordings)), count))
    firsts = recordings.edges[runs] + (rng.uniform(0, _LATEST, count) * recordings.lengths[runs]).astype(np.int64)
    ends = recordings.edges[runs + 1]
    return np.column_stack([firsts, ends if longest is None else np.minimum(ends, firsts + longest)])


def after_resets(recordings: Recordings, rng: np.random.Generator) -> Recordings:
    """Each run from a random sample on."""
    return recordings.between(reset_spans(recordings, len(recordings), rng))


@dataclass(frozen=True)
class Starts:
    """Stretches of `source` to try an estimator on: `cold` runs from their beginning, and then resets.

    `spans` has the first and the end row of each.
    """

    source: Recordings
    spans: Ints
    cold: int

    @classmethod
    def of(cls, source: Recordings, resets: int, rng: np.random.Generator, longest: int | None = None) -> Self:
        """Every run of `source`, and so many resets of at most `longest` samples."""
        return cls(source, np.vstack([source.spans, reset_spans(source, resets, rng, longest)]), len(source))

    @cached_property
    def recordings(self) -> Recordings:
        return self.source.between(self.spans)

    @cached_property
    def rows(self) -> Ints:
        """For each row of `recordings`, the row of `source` that it repeats."""
        return rows_of(self.spans)

    @cached_property
    def is_reset(self) -> Bools:
        """For each row of `recordings`."""
        return np.repeat(np.arange(len(self.spans)) >= self.cold, np.diff(self.spans).ravel())
