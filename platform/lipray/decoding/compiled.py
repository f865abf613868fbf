"""How this package has Numba compile: cached on disk, releasing the GIL, and with nothing unneeded."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime a function can allocate nothing, and pays for no reference counts.
_LEAN = {"_nrt": False, "forceinline": True}


def allocating_kernel(function: Function) -> Function:
    return _compiled(function, cache=True, nogil=True)


def kernel(function: Function) -> Function:
    return _compiled(function, cache=True, nogil=True, **_LEAN)


def helper(function: Function) -> Function:
    """For what only kernels call. Numba's cache watches a kernel's own file only, so keep helpers there."""
    return _compiled(function, no_cpython_wrapper=True, **_LEAN)


def _compiled(function: Function, **options: Any) -> Function:
    options |= {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
    return cast(Function, njit(**options)(function))
