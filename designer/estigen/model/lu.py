"""LU factors without pivoting, in skyline storage, of many matrices with one pattern at once.

Row i of L and column i of U run from the first entry of either up to the diagonal. All of L is stored first, then U,
and then the diagonal.
"""

import numpy as np

from estigen.arrays import Floats, Ints
from estigen.codegen.jit import compiled


def skyline(rows: Ints, columns: Ints, size: int) -> tuple[Ints, Ints]:
    """Where each row of L starts, with the end of the last, and where each of these entries is stored."""
    outer, distances = np.maximum(rows, columns), np.abs(rows - columns)
    lengths = np.zeros(size, dtype=np.int64)
    np.maximum.at(lengths, outer, distances)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    within, half = offsets[outer + 1] - distances, offsets[-1]
    return offsets, np.where(rows == columns, 2 * half + rows, within + half * (rows < columns))


@compiled
def factor(a: Floats, offsets: Ints) -> None:
    """In place, for (entries, lanes). A bad pivot spoils only its own lane."""
    half, lanes = offsets[-1], a.shape[1]
    for i in range(len(offsets) - 1):
        first, row, pivot = i - offsets[i + 1] + offsets[i], offsets[i + 1] - i, np.uint64(2 * half + i)
        for j in range(first, i):
            other, lower, upper = offsets[j + 1] - j, np.uint64(row + j), np.uint64(half + row + j)
            for m in range(max(first, offsets[j] - other), j):
                im, mi = np.uint64(row + m), np.uint64(half + row + m)
                jm, mj = np.uint64(other + m), np.uint64(half + other + m)
                for k in range(lanes):
                    a[lower, k] -= a[im, k] * a[mj, k]
                for k in range(lanes):
                    a[upper, k] -= a[jm, k] * a[mi, k]
            for k in range(lanes):
                a[lower, k] *= a[2 * half + j, k]
                a[pivot, k] -= a[lower, k] * a[upper, k]
        for k in range(lanes):
            a[pivot, k] = 1.0 / a[pivot, k]


@compiled
def solve(a: Floats, offsets: Ints, order: Ints, x: Floats) -> None:
    """In place. Row i of the matrix is row `order[i]` of x. Factors of one lane serve all the lanes of x."""
    half, size, lanes, shared = offsets[-1], len(order), x.shape[1], a.shape[1] == 1
    # One pass down through L, by rows, and one back up through U, by columns.
    for visit in range(2 * size):
        down = visit < size
        i = visit if down else 2 * size - 1 - visit
        own = np.uint64(order[i])
        if not down:
            for k in range(lanes):
                x[own, k] *= a[2 * half + i, 0 if shared else k]
        for place in range(offsets[i], offsets[i + 1]):
            other = np.uint64(order[i - offsets[i + 1] + place])
            target, source, entry = (own, other, np.uint64(place)) if down else (other, own, np.uint64(half + place))
            if shared:
                weight = a[entry, 0]
                for k in range(lanes):
                    x[target, k] -= weight * x[source, k]
            else:
                for k in range(lanes):
                    x[target, k] -= a[entry, k] * x[source, k]
