"""Array types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def inverses(matrices: Floats) -> Floats:
    """Of a stack of matrices. One that has none gives NaN, where NumPy would give up on them all."""
    regular, result = np.abs(np.linalg.det(matrices)) > 0, np.full(matrices.shape, np.nan)
    result[regular] = np.linalg.inv(matrices[regular])
    return result
