"""The decorator for the few loops that NumPy cannot vectorise."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def compiled(kernel: _Kernel) -> _Kernel:
    """Compile a loop with Numba: cached on disk, free of the GIL, and with IEEE results for division by zero."""
    import numba

    jit = partial(numba.njit, nogil=True, error_model="numpy")
    try:
        return cast(_Kernel, jit(cache=True)(kernel))
    except RuntimeError:
        # Numba has found no folder that it may write to, so each process compiles the loop again.
        return cast(_Kernel, jit()(kernel))
