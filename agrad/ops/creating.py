"""Creating, copying and casting."""

import numpy as np
from numpy.typing import DTypeLike

from agrad.ops.declare import implements, primitive
from agrad.ops.operands import Array, Operand

__all__ = ["astype", "copy"]

_astype = primitive("astype", lambda x, dtype: x.astype(dtype), lambda g: g, holomorphic=False)
_copy = primitive("copy", lambda x: np.copy(x), lambda g: g, holomorphic=False, cost=0)


@implements(np.astype)
def astype(x: Operand, dtype: DTypeLike, /) -> Array:
    """Cast to `dtype`. Integers and booleans have no gradient."""
    return _astype(x, dtype)


@implements(np.copy)
def copy(a: Operand) -> Array:
    """A tensor with the same values, that can be changed on its own."""
    return _copy(a)
