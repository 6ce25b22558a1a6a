"""Array types, and the decorator for the few loops that NumPy cannot vectorise."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def compiled(kernel: _Kernel) -> _Kernel:
    """Compile a loop with Numba: cached on disk, free of the GIL, and with IEEE results for division by zero."""
    import numba

    return cast(_Kernel, numba.njit(cache=True, nogil=True, error_model="numpy")(kernel))
