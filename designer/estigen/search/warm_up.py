"""How long after a start an estimate cannot be trusted, measured on cold starts and on resets."""

from collections.abc import Sequence

import numpy as np

from estigen.arrays import Bools, Floats, Ints

_STRAYS = 0.15
"""After the warm-up, at most this share of the errors may exceed twice the settled 95th percentile."""
_BY_CHANCE = 3
"""So many runs can stray at one age for reasons of their own."""
_AGE_GROUPS = 40
_SETTLED_VALUES = 50_000


def measured_warm_up(
    errors: Floats,
    runs: Ints,
    ages: Ints,
    is_reset: Bools,
    flagged: Bools | None = None,
    targets: Sequence[slice] | None = None,
) -> int:
    """The age from which few errors stray, after either kind of start. It is at most half of the longest run.

    `errors` is (rows, columns), and NaN without a reference. The rows may be a sample, and each has the number of its
    run and its age in samples. `flagged` rows do no harm, since the core itself marks them as not to be trusted.
    `targets` has each target's columns, which are pooled. Ages before the first that was measured are not trusted.
    """
    latest = max((int(ages.max()) + 1) // 2, 2)
    firsts = np.unique(np.geomspace(1, latest, _AGE_GROUPS).astype(np.int64)) - 1
    groups = np.searchsorted(firsts, ages, side="right") - 1
    failing, earliest = np.zeros(len(firsts), dtype=bool), 1
    for span in targets or [slice(column, column + 1) for column in range(errors.shape[1])]:
        sizes = np.abs(errors[:, span])
        known = np.asarray(~np.isnan(sizes).any(axis=1))
        if not known.any():
            continue
        earliest = max(earliest, min(int(ages[known].min()), latest))
        strays = np.mean(sizes > 2 * _settled_p95(sizes, ages, known, is_reset), axis=1)
        if flagged is not None:
            strays[flagged] = 0
        measured = np.zeros(len(firsts), dtype=bool)
        for start in (is_reset, ~is_reset):
            rows = np.flatnonzero(known & start & (ages < latest))
            seen = np.zeros((len(firsts), int(runs.max()) + 1), dtype=bool)
            seen[groups[rows], runs[rows]] = True
            witnesses = seen.sum(axis=1)
            allowed = np.maximum(_STRAYS, _BY_CHANCE / np.maximum(witnesses, 1))
            counts, strayed = (np.bincount(groups[rows], weights, len(firsts)) for weights in (None, strays[rows]))
            failing |= strayed > allowed * counts
            measured |= witnesses > _BY_CHANCE
        failing |= ~np.logical_or.accumulate(measured)
    return int(np.append(firsts[1:], latest)[failing].max(initial=earliest))


def _settled_p95(sizes: Floats, ages: Ints, known: Bools, is_reset: Bools) -> float:
    """Of the cold runs, without their first sixth."""
    rows = np.flatnonzero(known & ~is_reset if (known & ~is_reset).any() else known)
    rows = rows[:: 1 + len(rows) * sizes.shape[1] // _SETTLED_VALUES]
    return float(np.quantile(sizes[rows[ages[rows] >= np.quantile(ages[rows], 1 / 6)]], 0.95))
