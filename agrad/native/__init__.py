"""Fused kernels, compiled by Numba, which the extra `agrad[fast]` installs.

Note [Native kernels]. A kernel stands in for NumPy code, which stays as the reference and serves
small arrays, other dtypes, higher orders and installs without Numba:

    if fused := native.kernels("activations", cost, x):
        return fused.gelu(x)

Shapes and dtypes alone choose between the two, so a run's bits never depend on what has been
compiled so far. Each module here is a *family*: importing it compiles its kernels, or reads them
from Numba's cache. That takes seconds. It stays off the loop because kernels serve only heavy
work, which `compute` and an awaited call send to the pool.
"""

from __future__ import annotations

import importlib
import warnings
from types import ModuleType
from typing import Any

import numpy as np

from agrad.forks import fence
from agrad.graph import costs
from agrad.graph.kernels import run_unscheduled

_FAMILIES = (
    "activations",
    "adam",
    "cells",
    "depthwise",
    "norms",
    "patches",
    "pooling",
    "softmaxes",
)
_loaded: dict[str, ModuleType | None] = {}


def kernels(family: str, cost: float, *arrays: Any) -> ModuleType | None:
    """A family's module if it should do this work, and None if NumPy should.

    It should if the work is heavy, by the cost that the scheduler has for it, and all the arrays
    are plain, float32 and not empty.
    """
    if cost < costs.HEAVY:
        return None
    if not all(type(x) is np.ndarray and x.dtype == np.float32 and x.size for x in arrays):
        return None
    return _family(family)


def warm_up() -> None:
    """Compile every kernel now. Without Numba, do nothing."""
    for family in _FAMILIES:
        _family(family)


def _family(name: str) -> ModuleType | None:
    if name not in _loaded:
        _loaded[name] = run_unscheduled(lambda: _load(name))
    return _loaded[name]


def _load(name: str) -> ModuleType | None:
    with fence():  # a child that was forked meanwhile would find the compiler's lock taken
        try:
            numba = importlib.import_module("numba")
        except ImportError as error:
            # Numba refuses a NumPy that is newer than itself. That should only cost speed.
            if not (isinstance(error, ModuleNotFoundError) and error.name == "numba"):
                warnings.warn(
                    f"agrad runs without its fast kernels, because Numba cannot be imported: "
                    f"{error} To repair it, run `pip install -U numba`.",
                    RuntimeWarning,
                    stacklevel=1,
                )
            _loaded.update(dict.fromkeys(_FAMILIES))
            return None
        return None if numba.config.DISABLE_JIT else importlib.import_module(f"{__name__}.{name}")
