"""Reading and writing elements by index."""

import math
import weakref
from typing import Any

import numpy as np

from agrad.graph.node import Shape
from agrad.graph.value import Value, View, base_of
from agrad.ops.declare import primitive
from agrad.ops.operands import Array, Operand, constant

__all__: list[str] = []

Key = tuple[Any, ...]
_BASIC = frozenset({int, slice, type(None), type(...)})


def as_key(index: Any) -> Key:
    """An index as a tuple with no tensors or lists in it."""
    key = index if type(index) is tuple else (index,)
    return key if is_basic(key) else tuple(constant(key, "an index"))


def is_basic(key: Key) -> bool:
    return _BASIC.issuperset(map(type, key))


def _scatter_forward(values: Any, shape: Shape, key: Key) -> Any:
    out = np.zeros(shape, values.dtype)
    if is_basic(key):
        out[key] = values
    else:
        np.add.at(out, key, values)
    return out


def _put_forward(x: Any, value: Any, key: Key) -> Any:
    out = np.array(x)
    out[key] = value
    return out


def _put_value_rule(g: Array, value_shape: Shape, key: Key) -> Array:
    part = _getitem(g, key)
    if not is_basic(key):  # of several writes to one place, the last wins
        writes = np.arange(math.prod(part.shape)).reshape(part.shape)
        winners = np.full(g.shape, -1)
        winners[key] = writes
        part = np.where(winners[key] == writes, part, 0)
    return part.reshape((1,) * (len(value_shape) - part.ndim) + part.shape)


_getitem = primitive(
    "getitem", lambda x, key: x[key], lambda g, x_shape, key: _scatter(g, x_shape, key)
)
_scatter = primitive("scatter", _scatter_forward, lambda g, key: _getitem(g, key))
_put = primitive(
    "setitem", _put_forward, lambda g, key: _put(g, np.zeros((), g.dtype), key), _put_value_rule
)


def getitem(x: Array, index: Any) -> Array:
    """`x[index]`."""
    key = as_key(index)
    result = _getitem(x, key)
    if isinstance(result, Value) and base_of(result) is x:
        result._view = View(weakref.ref(x), key)
    return result


def with_item(x: Array, index: Any, value: Operand) -> Array:
    """A copy of `x` after `x[index] = value`."""
    return _put(x, value, as_key(index))
