"""Reading and writing elements by index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.graph import costs
from agrad.graph.node import Shape
from agrad.graph.value import Value, is_recorded
from agrad.ops.indexing.keys import Key as Key
from agrad.ops.indexing.keys import add_at, is_followed_mask, last_writes, may_repeat
from agrad.ops.indexing.keys import as_key as as_key
from agrad.ops.indexing.keys import is_basic as is_basic
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import primitive
from agrad.primitives.operands import NUMBERS, Array, Operand, operand
from agrad.primitives.views import view

_INDEXED = 5  # cheap passes that reaching an element through an index array is worth


def _put_forward(x: Any, value: Any, key: Key) -> Any:
    out = np.array(x)
    # In C order, so that the write that NumPy makes last is the one that the rule takes for last.
    out[key] = np.asarray(value, order="C") if may_repeat(key) else value
    return out


_last_writes = ConstantOp(
    "last_writes",
    last_writes,
    forward_cost=lambda shape, key, size: _INDEXED * size * costs.ELEMENT,
)


def _put_value_rule(g: Array, value_shape: Shape, key: Key) -> Array:
    part = g[key]
    if part.size and may_repeat(key):
        part = np.where(_last_writes(g.shape, key, part.size), part, 0)
    extra = len(value_shape) - part.ndim  # NumPy drops a value's leading axes of length 1
    return part.reshape((1,) * extra + part.shape) if extra > 0 else part


def _unslice_forward(values: Any, shape: Shape, key: Key) -> Any:
    out = np.zeros(shape, values.dtype)
    out[key] = values
    return out


def _slice_rule(g: Array, x_shape: Shape, key: Key) -> Array:
    return (_unslice if isinstance(g, Value) else _unslice_forward)(g, x_shape, key)


_slice = view("getitem", lambda x, key: x[key], _slice_rule, cost=1, keyed=True)
_unslice = primitive("scatter", _unslice_forward, lambda g, key: g[key], cost=0, holomorphic=False)
gather = primitive(
    "getitem",
    lambda x, key: x[key],
    lambda g, x_shape, key: scatter(g, x_shape, key),
    cost=lambda x, out: (x.size + _INDEXED * out.size) * costs.ELEMENT,
    shape_from_values=lambda x, key: any(map(is_followed_mask, key)),
    holomorphic=False,
)
# scatter(values, shape, key) is the transpose of `x[key]`: zeros, with `values` added at `key`.
scatter: Callable[..., Array] = primitive(
    "scatter",
    lambda values, shape, key: add_at(shape, key, values),
    lambda g, key: g[key],
    cost=lambda values: _INDEXED * values.size * costs.ELEMENT,
    holomorphic=False,
)
_put: Callable[..., Array] = primitive(
    "setitem",
    _put_forward,
    lambda g, key: _put(g, np.zeros((), g.dtype), key),
    _put_value_rule,
    cost=lambda x, key: (x.size + _INDEXED * sum(map(_entries, key))) * costs.ELEMENT,
    holomorphic=False,
)


def _entries(index: Any) -> int:
    return int(index.size) if type(index) is np.ndarray else 0


def getitem(x: Array, index: Any) -> Array:
    """`x[index]`."""
    if type(index) is int:
        return _slice(x, (index,))
    key = as_key(index)
    return _slice(x, key) if is_basic(key) else gather(x, key)


def with_item(x: Array, index: Any, value: Operand) -> Array:
    """A copy of `x` after `x[index] = value`."""
    return _put(x, storable(value, x.dtype), as_key(index))


def storable(value: Operand, dtype: np.dtype[Any]) -> Array:
    """`value` as an operand, provided that an array of `dtype` can carry its gradient."""
    if type(value) in NUMBERS:
        return np.array(value, dtype)  # raises, as assignment does, if the number does not fit
    value = operand(value)
    if dtype.kind not in "fc" and is_recorded(value):
        raise NotDifferentiableError(
            f"an array of dtype {dtype} cannot carry the gradient of what is written into it. "
            "Give it a float dtype, or write t.detach()."
        )
    return value
