"""Small tools that the rules of elementwise ops share."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from agrad.graph.value import plain
from agrad.primitives.bound_rules import all_plain
from agrad.primitives.following import maybe_any
from agrad.primitives.operands import NUMBERS, Array

F = TypeVar("F")

# Elements from which a product of bit patterns beats np.where, which branches on each element.
_MANY = 1024
_BITS = {2: np.int16, 4: np.int32, 8: np.int64}


def documented(function: F, text: str) -> F:
    """Give a declared ufunc its docstring."""
    function.__doc__ = text
    return function


def masked(g: Array, keep: Any) -> Array:
    """`g` where the booleans `keep` hold, and 0 elsewhere, even if `g` is infinite there."""
    if type(g) is np.ndarray and g.size >= _MANY and g.itemsize in _BITS and all_plain(keep):
        return (g.view(_BITS[g.itemsize]) * keep).view(g.dtype)
    return np.where(keep, g, 0)


def zeros(g: Array) -> Array:
    """The rule for an operand in which the result is constant almost everywhere."""
    return np.zeros(g.shape, g.dtype)


def promoted(x: Any, g: Array) -> Array:
    """An operand in the dtype that the op computed in, which is its gradient's.

    Left as it came, it would set its own precision: the logarithm of an int8 is a float16, and
    that of a Python number a float64.
    """
    if type(x) in NUMBERS:
        return g.dtype.type(x)
    return x if x.dtype == g.dtype else x.astype(g.dtype)


def replaced(x: Array, places: Any, value: float) -> Array:
    """`x`, with a constant at the booleans `places`, of which there are usually none."""
    return np.where(places, value, x) if maybe_any(places) else x


def over_length(x: Any, length: Array) -> Array:
    """`x / length`, and 0 with all its derivatives at the kink where the length is 0."""
    return x / replaced(length, plain(length) == 0, np.inf)


def widened(x: Any) -> Array:
    """`x` in double precision at least, for a rule whose terms nearly cancel."""
    if type(x) in NUMBERS:
        x = np.asarray(x)
    dtype = np.promote_types(x.dtype, np.float64)
    return x if x.dtype == dtype else x.astype(dtype)
