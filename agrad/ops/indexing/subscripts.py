"""Reading and writing elements by index."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.graph import costs, patches
from agrad.graph.interpreter import is_tracing
from agrad.graph.node import Node, Shape
from agrad.graph.patches import Patched, dense
from agrad.graph.scalars import as_element
from agrad.graph.value import Value, is_recorded, record
from agrad.graph.views import mark_view
from agrad.modes import MODE
from agrad.ops.indexing.batched_keys import (
    gather_each,
    put_each,
    scatter_each,
    slice_each,
    unslice_each,
)
from agrad.ops.indexing.keys import Key as Key
from agrad.ops.indexing.keys import add_at, is_followed_mask, last_writes, may_repeat, selected_size
from agrad.ops.indexing.keys import as_key as as_key
from agrad.ops.indexing.keys import is_basic as is_basic
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import NUMBERS, Array, Operand, contains_tensor, operand
from agrad.primitives.strides import copy_with_gaps
from agrad.primitives.views import view

_INDEXED = 5  # cheap passes that reaching an element through an index array is worth


def store(array: Any, key: Key, value: Any) -> None:
    """`array[key] = value`, on plain arrays."""
    # In C order, so that the write that NumPy makes last is the one that the rule takes for last.
    array[key] = np.asarray(value, order="C") if may_repeat(key) else value


def _put_forward(value: Any, x: Any, key: Key) -> Any:
    out = np.array(x)
    store(out, key, value)
    return out


def _put_through_forward(value: Any, x: Any, function: Any, settings: Any) -> Any:
    out = np.array(x, order="C")  # so that any reshape of it is a view
    shown = function(out, *settings)
    shown.setflags(write=True)  # a diagonal, which np.einsum gives as one that can be written
    shown[...] = value
    return out


_last_writes = ConstantOp(
    "last_writes",
    last_writes,
    forward_cost=lambda shape, key, size: _INDEXED * size * costs.ELEMENT,
)


def _put_value_rule(g: Array, value_shape: Shape, key: Key) -> Array:
    if type(g) is Patched and is_basic(key):
        part = copy_with_gaps(g.own()[key])  # the next rule clears it
    else:
        part = getitem(dense(g), key)
    if part.size and may_repeat(key):
        part = np.where(_last_writes(g.shape, key, part.size), part, 0)
    extra = len(value_shape) - part.ndim  # NumPy drops a value's leading axes of length 1
    return part.reshape((1,) * extra + part.shape) if extra > 0 else part


def _put_base_rule(g: Array, key: Key) -> Array:
    if is_basic(key):
        if type(g) is Patched:
            g.own()[key] = 0
            return g
        if g.size >= patches.PATCHED_FROM and _may_patch(g):
            return Patched(g.shape, g.size, key, g, None)
    return put(np.zeros((), g.dtype), dense(g), key)


def _may_patch(g: Array) -> bool:
    return not (isinstance(g, Value) or is_tracing())


def cost_of_put(x: Any, key: Key) -> float:
    """Nanoseconds for either rule of `put`, or for its forward if that needs no copy."""
    if is_basic(key):
        return float(x[key].size * costs.ELEMENT)
    return float((x.size + _INDEXED * sum(map(_entries, key))) * costs.ELEMENT)


def _unslice_forward(values: Any, shape: Shape, key: Key) -> Any:
    out = np.zeros(shape, values.dtype)
    out[key] = values
    return out


def _slice_rule(g: Array, x_shape: Shape, key: Key) -> Array:
    if (size := prod(x_shape)) >= patches.PATCHED_FROM and _may_patch(g):
        return Patched(x_shape, size, key, None, g)
    return (_unslice if isinstance(g, Value) else _unslice_forward)(g, x_shape, key)


get_slice = view(
    "getitem", lambda x, key: x[key], _slice_rule, cost=1, kind="slice", batch=slice_each
)
_unslice = primitive(
    "scatter",
    _unslice_forward,
    lambda g, key: g[key],
    cost=0,
    forward_cost=lambda values, shape, key: prod(shape) * costs.ELEMENT,
    holomorphic=False,
    batch=unslice_each,
)
gather = primitive(
    "getitem",
    lambda x, key: x[key],
    lambda g, x_shape, key: scatter(g, x_shape, key),
    cost=lambda x, out: (x.size + _INDEXED * out.size) * costs.ELEMENT,
    forward_cost=lambda x, key: _INDEXED * selected_size(x.shape, key) * costs.ELEMENT,
    shape_from_values=lambda x, key: any(map(is_followed_mask, key)),
    holomorphic=False,
    batch=gather_each,
)
# scatter(values, shape, key) is the transpose of `x[key]`: zeros, with `values` added at `key`.
scatter: Callable[..., Array] = primitive(
    "scatter",
    lambda values, shape, key: add_at(shape, key, values),
    lambda g, key: g[key],
    cost=lambda values: _INDEXED * values.size * costs.ELEMENT,
    forward_cost=lambda values, shape, key: (prod(shape) + _INDEXED * values.size) * costs.ELEMENT,
    holomorphic=False,
    batch=scatter_each,
)
# put(value, x, key) is a copy of `x` after `x[key] = value`. The value comes first because its rule
# must: the other may clear in place what this one reads.
put: Op = primitive(
    "setitem",
    _put_forward,
    _put_value_rule,
    _put_base_rule,
    takes_patches=True,
    cost=cost_of_put,
    forward_cost=lambda value, x, key: (x.size + _INDEXED * value.size) * costs.ELEMENT,
    holomorphic=False,
    batch=put_each,
)
_PUT_VALUE, _PUT_BOTH = put.bind_rules((0,), False), put.bind_rules((0, 1), False)
# The same for any other view: a copy of `x` after `function(x, *settings)[...] = value`.
_put_through: Op = primitive(
    "setitem",
    _put_through_forward,
    lambda g, function, settings: function(g, *settings),
    lambda g, function, settings: _put_through(np.zeros((), bool), g, function, settings),
    holomorphic=False,
)


def _entries(index: Any) -> int:
    return int(index.size) if type(index) is np.ndarray else 0


def getitem(x: Array, index: Any) -> Array:
    """`x[index]`."""
    if type(index) is int:
        return get_slice(x, (index,))
    key = as_key(index)
    return get_slice(x, key) if is_basic(key) else as_element(gather(x, key))


def with_item(x: Array, index: Any, value: Operand) -> Array:
    """A copy of `x` after `x[index] = value`."""
    return put(storable(value, x.dtype), x, as_key(index))


def with_view(x: Array, function: Callable[..., Array], settings: Any, value: Array) -> Array:
    """A copy of `x` in which the view `function(x, *settings)` has this value."""
    if function is get_slice:
        return put(value, x, *settings)
    return _put_through(value, x, function, settings)


def record_put(value: Array, parent: Node | None, x: Value, key: Key, cost: float) -> Node | None:
    """The node of `put(value, x, key)`, without its forward. `parent` is the value's node."""
    nodes, array = (parent, x._node), x._array
    if parent is None and x._node is None:
        return None
    if MODE.get().unwatched and parent is not None and is_basic(key):  # as below, but sooner
        bound, count = (_PUT_VALUE, 1) if x._node is None else (_PUT_BOTH, 2)
        work = count * (costs.NODE + cost)
        return record(array, bound, parent, x._node, (key, value.shape), work)._node
    args = [value, x, key]
    node: Node = put.finish(args, nodes, put.inputs_of(args), array, None)._node
    return node


def mark_slice(part: Array, x: Array, key: Key) -> Array:
    """Say that `part`, which another op has made, is the view `x[key]`."""
    return mark_view(part, x, get_slice, (key,)) if isinstance(x, Value) else part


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


def assignable(value: Operand, dtype: np.dtype[Any]) -> Array:
    """Like `storable`, but as in assignment, a list's integers stay exact and must fit."""
    if dtype.kind in "iu" and isinstance(value, list | tuple) and not contains_tensor(value):
        return np.array(value, dtype)
    return storable(value, dtype)
