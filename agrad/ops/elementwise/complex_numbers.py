"""The parts of complex numbers."""

from __future__ import annotations

import math

import numpy as np

from agrad.ops.elementwise.rule_helpers import zeros
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements
from agrad.primitives.ufuncs import unary
from agrad.primitives.views import viewing

__all__ = ["angle", "conj", "conjugate", "imag", "real", "real_if_close"]

conjugate = conj = unary(
    np.conjugate, lambda g: np.conjugate(g), cost=1, holomorphic=False, finite=True
)
_real = primitive(
    "real", lambda x: x.real, lambda g: g, holomorphic=False, batch=batching.elementwise
)
_imag = primitive(
    "imag", lambda x: x.imag, lambda g: g * 1j, holomorphic=False, batch=batching.elementwise
)
_imag_of_real = primitive("imag", lambda x: np.zeros_like(x), zeros, batch=batching.elementwise)
_is_nearly_real = ConstantOp(
    "real_if_close",
    lambda x, tol: np.real_if_close(x, tol).dtype != x.dtype,
    cost=3,
    shape_from_values=True,  # the dtype, in fact
)
_real_view, _imag_view = viewing(_real), viewing(_imag)


@implements(np.real)
def real(val: Operand) -> Array:
    """The real part of each element."""
    return _real_view(val)


@implements(np.imag)
def imag(val: Operand) -> Array:
    """The imaginary part of each element."""
    x = operand(val)
    return _imag_view(x) if x.dtype.kind == "c" else _imag_of_real(x)


@implements(np.angle)
def angle(z: Operand, deg: bool = False) -> Array:
    """The argument of each element, in radians or degrees. Its gradient at 0 is 0."""
    x = operand(z)
    radians = np.arctan2(_imag(x), _real(x)) if x.dtype.kind == "c" else np.arctan2(0, x)
    return radians * (180 / math.pi) if deg else radians


@implements(np.real_if_close)
def real_if_close(a: Operand, tol: float = 100) -> Array:
    """The real parts if all imaginary parts are within `tol` machine epsilons of 0, or else `a`."""
    x = operand(a)
    return _real_view(x) if x.dtype.kind == "c" and _is_nearly_real(x, tol) else x
