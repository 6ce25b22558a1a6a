"""An estimator's errors on some rows of recordings, by target."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from estigen.arrays import Bools, Floats, Ints
from estigen.data.recordings import ErrorSummary, Recordings, errors_of, summarise
from estigen.search.estimator import Estimator


@dataclass(frozen=True)
class Errors:
    """`errors` is (rows, target columns) for the given `rows` of the recordings, and NaN without a reference."""

    recordings: Recordings
    rows: Ints
    errors: Floats
    columns: Mapping[str, slice]
    status: Ints | None = None

    @classmethod
    def of(
        cls,
        estimator: Estimator,
        recordings: Recordings,
        estimates: Floats,
        status: Ints | None = None,
        rows: Ints | None = None,
    ) -> Self:
        rows = np.arange(len(estimates)) if rows is None else rows
        errors = errors_of(estimates, recordings.targets[rows], estimator.spec.target_wraps)
        return cls(recordings, rows, errors, estimator.spec.target_spans, status)

    @cached_property
    def scored(self) -> Bools:
        return self.recordings.scored[self.rows]

    @property
    def valid(self) -> Bools:
        """The rows on which the estimator reported no fault or warm-up."""
        return self.scored if self.status is None else self.status == 0

    def summary(self, target: str, where: Bools | None = None) -> ErrorSummary:
        """Over the scored rows unless told otherwise. The columns of a whole field are pooled."""
        where, columns = self.scored if where is None else where, self.columns[target]
        return summarise(
            self.errors[where, columns].ravel(), self.recordings.targets[self.rows[where], columns].ravel()
        )

    def count(self, target: str, where: Bools) -> int:
        """How many of those rows have a reference."""
        return int(np.count_nonzero(where & np.isfinite(self.errors[:, self.columns[target]]).any(axis=1)))

    def summaries(self, where: Bools | None = None) -> dict[str, ErrorSummary]:
        return {target: self.summary(target, where) for target in self.columns}

    def mean_by_run(self, values: Floats | Bools, target: str, where: Bools | None = None) -> tuple[Floats, Floats]:
        """The mean in each run of `values`, which has the shape of a target's errors, and how many there were."""
        known = np.isfinite(self.errors[:, self.columns[target]]) & (self.scored if where is None else where)[:, None]
        runs, count = self.recordings.run_of_row[self.rows], len(self.recordings)
        sizes = np.bincount(runs, known.sum(axis=1), count).astype(np.float64)
        return np.bincount(runs, np.where(known, values, 0).sum(axis=1), count) / np.maximum(sizes, 1), sizes

    def mean_square_by_run(self, target: str) -> Floats:
        return self.mean_by_run(self.errors[:, self.columns[target]] ** 2, target)[0]
