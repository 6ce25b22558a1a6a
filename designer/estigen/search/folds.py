"""Every way in which data is divided: whole runs by share, folds to hold out, and blocks for standard errors."""

from collections.abc import Sequence

import numpy as np

from estigen.arrays import Bools, Ints
from estigen.data.dataset import Dataset
from estigen.data.recordings import Recordings

FOLDS = 5
_FEWEST_BLOCKS = 16
"""With these, a standard error is itself known to about a fifth."""


def split_runs(count: int, shares: Sequence[float]) -> list[range]:
    """Consecutive whole runs for each share, at least one each."""
    spare = count - len(shares)
    if spare < 0:
        raise ValueError(f"{count} runs cannot be split in {len(shares)}")
    ends = np.round(np.cumsum(shares) / np.sum(shares) * spare).astype(int) + np.arange(1, len(shares) + 1)
    return [range(first, end) for first, end in zip([0, *ends[:-1]], ends, strict=True)]


def fold_of_row(recordings: Recordings, folds: int = FOLDS) -> Ints:
    """A validation fold for each row: whole runs where they can be balanced, otherwise contiguous blocks."""
    lengths = recordings.lengths
    if len(recordings) < 2 or lengths.max() > 0.7 * lengths.sum():
        return _contiguous(int(lengths.sum()), folds)
    filled = np.zeros(min(folds, len(recordings)), dtype=np.int64)
    fold_of_run = np.empty(len(recordings), dtype=np.int64)
    for run in np.argsort(-lengths, kind="stable"):
        fold_of_run[run] = filled.argmin()
        filled[fold_of_run[run]] += lengths[run]
    return fold_of_run[recordings.run_of_row]


def held_out_folds(data: Dataset, rows: Ints) -> list[Bools]:
    """For these rows of the training data, a mask for each fold that a family holds out.

    That is every fold in turn, or only one where the search has validation runs of its own.
    """
    folds = fold_of_row(data.train)[rows]
    if folds.min() == folds.max():  # the reference lies within one fold, so its rows are cut into blocks
        distinct, places = np.unique(rows, return_inverse=True)
        folds = _contiguous(len(distinct), FOLDS)[places]
    present = np.unique(folds)
    return [folds == fold for fold in (present if data.cross_validated else present[-1:])]


def blocks_of(recordings: Recordings, rows: Ints) -> Ints:
    """A number for each of these rows, such that rows with different numbers err about independently.

    A block is a whole run, or a stretch of one where runs are few. A row that is given twice is in one block.
    """
    distinct, places = np.unique(rows, return_inverse=True)
    runs = np.searchsorted(recordings.edges, distinct, side="right")
    ranks = np.arange(len(distinct)) - np.searchsorted(runs, runs)
    longest = -(-len(distinct) // _FEWEST_BLOCKS)
    return np.asarray(np.cumsum(ranks % max(longest, 1) == 0) - 1)[places]


def _contiguous(rows: int, folds: int) -> Ints:
    return np.arange(rows) * folds // rows
