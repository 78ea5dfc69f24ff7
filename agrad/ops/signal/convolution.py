"""Convolution and correlation."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

__all__ = ["convolve", "correlate"]

_PRODUCT = 0.2  # ns for one multiply and add, in the dot product that makes each output
_OUTPUT = 10.0  # ns to start that dot product


def _rule(g: Array, length: int, other: Array, mode: str) -> Array:
    longer_and_valid = mode == "valid" and length >= other.size
    return _convolve(g, other[::-1], "full" if longer_and_valid else "valid")


def _cost(a: Any, v: Any, out: Any) -> float:
    products = out.size * min(a.size, v.size)
    return float(products * _PRODUCT + (a.size + v.size) * _OUTPUT)


def _forward_cost(a: Any, v: Any, mode: str) -> float:
    outputs = abs(a.size - v.size) + 1 if mode == "valid" else a.size + v.size
    return float(outputs * (min(a.size, v.size) * _PRODUCT + _OUTPUT))


_convolve = primitive(
    "convolve",
    lambda a, v, mode: np.convolve(a, v, mode),
    lambda g, a_shape, v, mode: _rule(g, a_shape[0], v, mode),
    lambda g, v_shape, a, mode: _rule(g, v_shape[0], a, mode),
    cost=_cost,
    forward_cost=_forward_cost,
)


def _in_mode(a: Array, v: Array, mode: str, rounds_up: bool) -> Array:
    if mode in ("full", "valid"):
        return _convolve(a, v, mode)
    if mode != "same":
        raise ValueError(f"`mode` must be 'full', 'same' or 'valid', not {mode!r}.")
    start = (min(a.size, v.size) - 1 + rounds_up) // 2
    return _convolve(a, v, "full")[start : start + max(a.size, v.size)]


@implements(np.convolve)
def convolve(a: Operand, v: Operand, mode: str = "full") -> Array:
    """The discrete convolution of two vectors."""
    signal, kernel = (x if x.ndim else x.reshape(1) for x in (operand(a), operand(v)))
    return _in_mode(signal, kernel, mode, rounds_up=False)


@implements(np.correlate)
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Array:
    """The cross-correlation of two vectors. `v` is conjugated."""
    signal, kernel = operand(a), operand(v)
    if (signal.ndim, kernel.ndim) != (1, 1):
        raise ValueError(f"`correlate` takes vectors, not {signal.shape} and {kernel.shape}.")
    if kernel.dtype.kind == "c":
        kernel = np.conjugate(kernel)
    return _in_mode(signal, kernel[::-1], mode, rounds_up=kernel.size > signal.size)
