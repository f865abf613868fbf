"""How this package has Numba compile: cached on disk, releasing the GIL, and with nothing it does not need."""

from typing import Any

from numba import njit

_COMMON: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
# Without Numba's runtime a function can allocate nothing, and pays for no reference counts.
_LEAN: dict[str, Any] = _COMMON | {"_nrt": False, "forceinline": True}

allocating_kernel = njit(cache=True, nogil=True, **_COMMON)
kernel = njit(cache=True, nogil=True, **_LEAN)
helper = njit(**_LEAN | {"no_cpython_wrapper": True})
"""For what only kernels call. Numba's cache watches a kernel's own file only, so keep its helpers there."""
