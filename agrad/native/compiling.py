"""How kernels are compiled, and what they may be given.

Numba checks no index, so a kernel is private to its family, whose functions size its arrays.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numba
import numpy as np
from numba import types

# Never `parallel`: its threads are outside our schedule, and may not survive a fork. Of the
# fast-math flags, never `nnan` or `ninf`, under which NaN and infinity would give anything.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}

# Numba's cache notices a change only in a kernel's own file. So each kernel's name carries a
# checksum of the files that it may inline from, or an upgrade could leave it with old helpers.
_SHARED = ("coefficients.py", "compiling.py", "elementary.py", "planes.py")
_CHECKSUM = zlib.crc32(b"".join(files(__package__).joinpath(n).read_bytes() for n in _SHARED))

FLOAT, INTEGER, FLAG = types.float32, types.intp, types.boolean


def reads(ndim: int, dtype: Any = FLOAT) -> Any:
    """The type of a contiguous array that a kernel leaves as it is."""
    return types.Array(dtype, ndim, "C", readonly=True)


def writes(ndim: int) -> Any:
    """The type of a contiguous array that a kernel fills or changes."""
    return types.Array(FLOAT, ndim, "C")


def kernel(
    *arguments: Any, exact: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compile a function now, for these types of arguments and no others.

    With `exact`, each product and sum is rounded by itself, as NumPy's are.
    """
    options = {**_OPTIONS, "fastmath": False} if exact else _OPTIONS

    def compiled(function: Callable[..., None]) -> Any:
        function.__qualname__ += f"_{_CHECKSUM:08x}"
        try:
            return numba.njit(types.void(*arguments), cache=True, **options)(function)
        except (RuntimeError, OSError):  # there is nowhere to write a cache, as in some containers
            return numba.njit(types.void(*arguments), **options)(function)

    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A function for kernels to call. It is inlined, so that the loop around it can vectorise."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)


def summing(function: Callable[..., Any]) -> Any:
    """A helper that may add in another order, which a sum needs in order to vectorise."""
    return numba.njit(**{**_OPTIONS, "fastmath": {"contract", "reassoc", "nsz"}})(function)


def packed(x: Any, *shape: int) -> Any:
    """`x` as a kernel reads it: contiguous, aligned, and in this shape if one is given."""
    if not (x.flags.c_contiguous and x.flags.aligned):
        x = np.array(x, order="C")
    return x.reshape(shape) if shape else x
