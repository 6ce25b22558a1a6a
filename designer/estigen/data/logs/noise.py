"""How finely a signal was recorded: its noise and its resolution."""

from math import sqrt

import numpy as np

from estigen.arrays import Floats

_ENOUGH = 100_000


def roughness(values: Floats) -> float:
    """The noise level by the median fourth difference along the smoothest axis. Steps in the signal do not raise it."""
    medians = []
    for axis in range(values.ndim):
        differences = np.abs(np.diff(values, 4, axis=axis))
        # A signal of time alone is repeated over space, noise and all.
        if (finite := differences[np.isfinite(differences)]).any():
            medians.append(float(np.median(finite)))
    return min(medians, default=0.0) / (0.6745 * sqrt(70))


def levels(values: Floats) -> Floats:
    """The distinct values, in order; of a long signal, those of evenly spread rows."""
    return np.unique(values[:: len(values) // _ENOUGH + 1])


def resolution(values: Floats) -> float:
    """The smallest step between values, or 0 if there is none. Floats are coarsest where they are largest."""
    distinct = levels(values)
    sizes = np.maximum(np.abs(distinct[1:]), np.abs(distinct[:-1]))
    return float(np.diff(distinct)[sizes >= np.median(sizes)].min()) if len(sizes) else 0.0
