"""The batching rules of indexing: one key that selects from every example of a stack."""

from typing import Any, NamedTuple

import numpy as np

from agrad.graph.node import Shape
from agrad.ops.indexing.keys import Key, is_basic
from agrad.primitives.batching import Batched, aligned, stacked
from agrad.primitives.op import Op
from agrad.primitives.operands import Array

_ALL = slice(None)


class _Selection(NamedTuple):
    """NumPy puts the axes of a key's arrays where those stand, or first if they stand apart.

    So the selection from a stack may need reordering to be the stack of the examples' selections.
    """

    key: Key
    ndim: int  # of one example's selection
    order: tuple[int, ...] | None  # the transposition from the first to the second

    def as_examples(self, selection: Array) -> Array:
        return selection if self.order is None else selection.transpose(self.order)

    def from_examples(self, values: Any, size: int) -> Array:
        stack = stacked(values, size, self.ndim)
        if self.order is None:
            return stack
        return stack.transpose(sorted(range(len(self.order)), key=self.order.__getitem__))


def _selection(key: Key, ndim: int, size: int, from_stack: bool = True) -> _Selection:
    """What `key` becomes, for examples with `ndim` axes. It has no batched mask."""
    ints = sum(type(entry) is int for entry in key)
    added = sum(entry is None for entry in key)
    if is_basic(key):
        return _Selection((_ALL, *key), ndim - ints + added, None)

    # Beside an array, an integer counts as one.
    places = [
        place for place, entry in enumerate(key) if not is_basic((entry,)) or type(entry) is int
    ]
    arrays = [key[place] for place in places if type(key[place]) is not int]
    used = ints + sum(array.ndim if array.dtype == bool else 1 for array in arrays)
    picked = max(1 if array.dtype == bool else array.ndim for array in arrays)
    total = ndim - used + added + picked
    before = 0  # axes of an example's selection that come before the picked ones
    if places[-1] - places[0] < len(places):
        skipped = ndim - used - sum(type(entry) is slice for entry in key)
        before = sum(skipped if entry is ... else 1 for entry in key[: places[0]])

    axes = list(range(total + 1))
    if from_stack:  # by an array even if the key is shared: a slice would interleave the examples
        examples = np.arange(size).reshape(size, *(1,) * picked)
        key = (examples, *[aligned(entry, picked) for entry in key])
        end = 1 + picked + before
        order = [0, *axes[1 + picked : end], *axes[1 : 1 + picked], *axes[end:]]
    else:
        key = tuple(aligned(entry, picked) for entry in key)
        order = [before, *axes[:before], *axes[before + 1 :]]
    return _Selection(key, total, None if order == axes else tuple(order))


def _has_batched_mask(key: Key) -> bool:
    return any(type(entry) is Batched and entry.dtype == bool for entry in key)


def slice_each(op: Op, size: int, x: Batched, key: Key) -> Array:
    return op(x.stack, (_ALL, *key))


def unslice_each(op: Op, size: int, values: Batched, shape: Shape, key: Key) -> Array:
    return op(values.stack, (size, *shape), (_ALL, *key))


def gather_each(op: Op, size: int, x: Any, key: Key) -> Array:
    if _has_batched_mask(key):
        return NotImplemented
    selection = _selection(key, x.ndim, size, from_stack=type(x) is Batched)
    return selection.as_examples(op(aligned(x, 0), selection.key))


def scatter_each(op: Op, size: int, values: Any, shape: Shape, key: Key) -> Array:
    if _has_batched_mask(key):
        return NotImplemented
    selection = _selection(key, len(shape), size)
    return op(selection.from_examples(values, size), (size, *shape), selection.key)


def put_each(op: Op, size: int, value: Any, x: Any, key: Key) -> Array:
    if _has_batched_mask(key):
        return NotImplemented
    selection = _selection(key, x.ndim, size)
    if value.ndim > selection.ndim:
        return NotImplemented
    if type(value) is Batched or selection.order is not None:
        value = selection.from_examples(value, size)
    return op(value, x.stack if type(x) is Batched else stacked(x, size).copy(), selection.key)
