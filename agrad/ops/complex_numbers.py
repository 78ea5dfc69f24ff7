"""The parts of complex numbers."""

import numpy as np

from agrad.ops.declare import implements, primitive
from agrad.ops.operands import Array, Operand
from agrad.ops.ufuncs import unary

__all__ = ["conjugate", "real"]

conjugate = unary(np.conjugate, lambda g: np.conjugate(g), holomorphic=False, finite=True)
_real = primitive("real", lambda x: x.real, lambda g: g, holomorphic=False)


@implements(np.real)
def real(val: Operand) -> Array:
    """The real part of each element."""
    return _real(val)
