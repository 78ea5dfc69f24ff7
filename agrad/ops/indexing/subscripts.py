"""Reading and writing elements by index."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from agrad.errors import NotDifferentiableError
from agrad.graph import costs
from agrad.graph.node import Shape
from agrad.graph.value import Value, is_recorded, plain
from agrad.ops.indexing.keys import Key as Key
from agrad.ops.indexing.keys import add_at, along, last_writes, may_repeat
from agrad.ops.indexing.keys import as_key as as_key
from agrad.ops.indexing.keys import is_basic as is_basic
from agrad.primitives.op import primitive
from agrad.primitives.operands import NUMBERS, Array, Operand, constant, operand
from agrad.primitives.publishing import implements
from agrad.primitives.views import view

__all__ = ["choose", "compress", "extract", "take", "take_along_axis"]

_INDEXED = 5  # cheap passes that reaching an element through an index array is worth


def _put_forward(x: Any, value: Any, key: Key) -> Any:
    out = np.array(x)
    # In C order, so that the write that NumPy makes last is the one that the rule takes for last.
    out[key] = np.asarray(value, order="C") if may_repeat(key) else value
    return out


def _put_value_rule(g: Array, value_shape: Shape, key: Key) -> Array:
    part = g[key]
    if part.size and may_repeat(key):
        part = np.where(last_writes(g.shape, key, part.size), part, 0)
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
_gather = primitive(
    "getitem",
    lambda x, key: x[key],
    lambda g, x_shape, key: scatter(g, x_shape, key),
    cost=lambda x, out: (x.size + _INDEXED * out.size) * costs.ELEMENT,
    shape_from_values=lambda x, key: any(
        isinstance(k, Value) and k._array.dtype == bool for k in key
    ),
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
    return _slice(x, key) if is_basic(key) else _gather(x, key)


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


def axis_or_flat(a: Operand, axis: int | None) -> tuple[Array, int]:
    """An operand and an axis that is not negative. With no axis, the operand is flattened."""
    x = operand(a)
    if axis is None or not x.ndim:
        x, axis = x.reshape(-1), axis or 0
    return x, normalize_axis_index(axis, x.ndim)


@implements(np.take)
def take(
    a: Operand,
    indices: Operand,
    axis: int | None = None,
    *,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> Array:
    """Pick elements along an axis. Those picked more than once add up their gradients."""
    x, axis = axis_or_flat(a, axis)
    places = np.arange(x.shape[axis]).take(constant(indices, "`indices`"), mode=mode)
    return _gather(x, along(axis, np.asarray(places)))


@implements(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Array:
    """Pick elements from each line along an axis, by that line's own indices."""
    x, axis = axis_or_flat(arr, axis)
    places = np.asarray(constant(indices, "`indices`"), order="C")
    if places.dtype.kind not in "iu":
        raise IndexError(f"`indices` must be integers, not {places.dtype}.")
    if places.ndim != x.ndim:
        raise ValueError(
            f"`indices` has {places.ndim} axes and `arr` has {x.ndim}, but they must have as many. "
            "Pass keepdims=True to argmax, or add the axis with np.expand_dims."
        )
    key = list(np.indices((*x.shape[:axis], 1, *x.shape[axis + 1 :]), sparse=True))
    key[axis] = places
    return _gather(x, tuple(key))


@implements(np.choose)
def choose(
    a: Operand, choices: Iterable[Operand], *, mode: Literal["raise", "wrap", "clip"] = "raise"
) -> Array:
    """Take each element from the choice that `a` names."""
    given: list[Any] = [x if type(x) in NUMBERS else operand(x) for x in choices]
    dtype = np.result_type(*map(plain, given))
    which = np.choose(constant(a, "`a`"), np.arange(len(given)), mode=mode)
    which, *options = np.broadcast_arrays(which, *map(operand, given))
    stacked = np.stack(options, dtype=dtype, casting="unsafe")
    return _gather(stacked, as_key((which, *np.indices(which.shape, sparse=True))))


@implements(np.compress)
def compress(condition: Operand, a: Operand, axis: int | None = None) -> Array:
    """Keep the slices along an axis where a 1-D condition holds."""
    x, axis = axis_or_flat(a, axis)
    places = np.arange(x.shape[axis]).compress(plain(operand(condition)))
    return _gather(x, along(axis, places))


@implements(np.extract)
def extract(condition: Operand, arr: Operand) -> Array:
    """The elements where a condition holds, flattened."""
    return _gather(operand(arr).reshape(-1), (np.flatnonzero(plain(operand(condition))),))
