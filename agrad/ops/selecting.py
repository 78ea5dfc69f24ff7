"""Choosing elements by a condition."""

import numpy as np

from agrad.graph.value import plain
from agrad.ops.declare import implements, primitive
from agrad.ops.operands import Array, Operand

__all__ = ["where"]

_where = primitive(
    "where",
    lambda x, y, condition: np.where(condition, x, y),
    lambda g, condition: np.where(condition, g, 0),
    lambda g, condition: np.where(condition, 0, g),
    elementwise=True,
    finite=True,
)


@implements(np.where)
def where(condition: Operand, x: Operand, y: Operand, /) -> Array:
    """Elements of `x` where `condition` holds, and of `y` elsewhere."""
    return _where(x, y, np.asarray(plain(condition)))
