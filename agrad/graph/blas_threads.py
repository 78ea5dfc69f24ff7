"""BLAS's own threads: which products they share, and whether they are keeping cores busy.

After a shared product they do not sleep, but spin for a while in case another comes. So code that
multiplies every few milliseconds keeps them all busy throughout.
"""

import functools
import math
import time
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

# The multiplications from which OpenBLAS shares a product among its threads.
_SHARED_REAL, _SHARED_COMPLEX = 460_800, 65_536
_SPIN_SECONDS = 0.1  # OpenBLAS spins for 2**28 clock cycles

_libraries = ThreadpoolController().select(user_api="blas").lib_controllers
_last_shared = -math.inf


def is_shared(multiplications: float, dtype: np.dtype[Any]) -> bool:
    """Whether BLAS, if it has several threads, may share this product of two matrices."""
    return multiplications >= (_SHARED_COMPLEX if dtype.kind == "c" else _SHARED_REAL)


def note_product(multiplications: float, dtype: np.dtype[Any]) -> None:
    """Say that a product of two matrices has just ended."""
    global _last_shared
    if is_shared(multiplications, dtype) and dtype.char in "fdFD":
        _last_shared = time.monotonic()


def are_spinning() -> bool:
    """Whether BLAS has threads besides the one that calls it, and they are busy."""
    now = time.monotonic()
    return now - _last_shared <= _SPIN_SECONDS and _threads(int(now)) > 1


@functools.lru_cache(maxsize=1)
def _threads(second: int) -> int:
    """Asked once a second: the number can change, but asking for each job costs 1% of a step."""
    return max([library.num_threads or 1 for library in _libraries], default=1)
