"""Indices in one normal form, and the kernels that work out where they point."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agrad.graph.node import Shape
from agrad.graph.value import Value
from agrad.primitives.operands import constant, holds_tensor, operand

Key = tuple[Any, ...]

_BASIC = frozenset({int, slice, type(None), type(...)})
_BOUNDS = frozenset({int, type(None)})
_FEW = 256  # elements; up to here np.add.at on the index as it stands is the quickest
_CHUNK = 2**16  # elements per np.add.at, which holds the GIL: a fraction of a millisecond


def as_key(index: Any) -> Key:
    """An index as a tuple of integers, slices of integers, None, `...` and arrays.

    The arrays are plain, except that a followed tensor stays a tensor. See Note [Interpreters].
    """
    if isinstance(index, tuple):
        return tuple(map(_entry, index))
    return (_entry(index),)


def _entry(index: Any) -> Any:
    kind = type(index)
    if kind is slice:
        bounds = start, stop, step = index.start, index.stop, index.step
        if type(start) in _BOUNDS and type(stop) in _BOUNDS and type(step) in _BOUNDS:
            return index
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if kind in _BASIC:
        return index
    if kind is not np.ndarray:
        if kind is not bool and hasattr(kind, "__index__") and not hasattr(kind, "__len__"):
            return operator.index(index)
        sequence = not isinstance(index, Value | np.ndarray)
        index = constant(index, "an index")
        if holds_tensor(index):
            return operand(index).copy("C")
        index = np.asarray(index)
        if sequence and not index.size:
            return index.astype(np.intp)
    # NumPy visits an index in memory order, which decides which of several writes is the last.
    return np.asarray(index, order="C")


def is_basic(key: Key) -> bool:
    """Whether the key has no arrays in it."""
    return _BASIC.issuperset(map(type, key))


def may_repeat(key: Key) -> bool:
    """Whether the key could name one place twice."""
    return any(
        type(entry) not in _BASIC and entry.dtype.kind != "b" and entry.size > 1 for entry in key
    )


def is_followed_mask(entry: Any) -> bool:
    """Whether this entry of a key makes the shape of the selection depend on followed values."""
    return isinstance(entry, Value) and entry._array.dtype == bool


def places_of(shape: Shape, key: Key) -> list[int | range]:
    """For each axis, the place or places that a basic key takes."""
    entries = [entry for entry in key if entry is not None]
    at = entries.index(...) if ... in entries else len(entries)
    before, after = entries[:at], entries[at + 1 :]
    whole = [slice(None)] * (len(shape) - len(before) - len(after))
    return [range(n)[entry] for n, entry in zip(shape, before + whole + after, strict=True)]


def composed(shape: Shape, first: Key, second: Key) -> Key:
    """One key for the view `x[first][second]`. Both are basic, and neither has None in it."""
    outer = places_of(shape, first)
    inner = iter(places_of(tuple(len(axis) for axis in outer if type(axis) is range), second))
    places = [axis[_as_entry(next(inner))] if isinstance(axis, range) else axis for axis in outer]
    return (*map(_as_entry, places), ...)


def _as_entry(places: int | range) -> Any:
    if isinstance(places, int):
        return places
    stop = None if places.stop < 0 else places.stop  # a range that runs down to the first place
    return slice(places.start, stop, places.step) if places else slice(0)


def selected_size(shape: Shape, key: Key) -> int:
    """About how many elements an index with arrays in it selects, from shapes alone."""
    taken = sum(_axes_used(entry) for entry in key if entry is not ...)
    picks, lengths, axis = 1, list(shape), 0
    for entry in key:
        count = len(shape) - taken if entry is ... else _axes_used(entry)
        if type(entry) is np.ndarray:
            picks = max(picks, entry.size)
        if type(entry) in (int, np.ndarray):
            lengths[axis : axis + count] = [1] * count
        axis += count
    return picks * math.prod(lengths)


def along(axis: int, index: Any) -> Key:
    """The key that applies `index` to one axis, which is not negative."""
    return (slice(None),) * axis + (index,)


def add_at(shape: Shape, key: Key, values: Any) -> NDArray[Any]:
    """Zeros of this shape, with `values`, which have the shape of the selection, added at `key`."""
    if not (values.size and may_repeat(key)):
        out = np.zeros(shape, values.dtype)
        out[key] = values
        return out
    if values.dtype == np.float16:  # which cannot count past 2048
        return add_at(shape, key, values.astype(np.float32)).astype(np.float16)
    out = np.zeros(shape, values.dtype)
    if values.size <= _FEW:
        np.add.at(out, key, values)
        return out

    # Only on flat arrays is np.add.at fast. Between chunks, other threads get the GIL.
    rows, leading = _rows(shape, key, values.size)
    width = math.prod(shape[leading:])
    rows, values, flat = rows.reshape(-1, 1), values.reshape(-1, width), out.reshape(-1)
    if width >= _CHUNK:
        table = flat.reshape(-1, width)
        for row, part in zip(rows.flat, values, strict=True):
            table[row] += part
        return out
    columns, step = np.arange(width), _CHUNK // width
    for start in range(0, len(rows), step):
        places = rows[start : start + step] * width + columns
        np.add.at(flat, places.reshape(-1), values[start : start + step].reshape(-1))
    return out


def last_writes(shape: Shape, key: Key, size: int) -> NDArray[np.bool_]:
    """Which of the `size` writes of `x[key] = value` stay. It broadcasts against `x[key]`."""
    rows, leading = _rows(shape, key, size)
    turns = np.arange(rows.size)
    winners = np.empty(math.prod(shape[:leading]), np.intp)
    winners[rows.reshape(-1)] = turns
    stays: NDArray[np.bool_] = winners[rows] == turns.reshape(rows.shape)
    return stays.reshape(rows.shape + (1,) * (len(shape) - leading))


def _rows(shape: Shape, key: Key, size: int) -> tuple[NDArray[np.intp], int]:
    """See an array as a table whose columns are the last axes, those that `key` takes whole.

    Returns the rows that hold the `size` selected elements, and how many axes the rows span.
    """
    while key[-1] is ... or (type(key[-1]) is slice and key[-1] == slice(None)):
        if key[-1] is not ... and any(entry is ... for entry in key):
            break
        key = key[:-1]
    leading = len(shape) if any(entry is ... for entry in key) else sum(map(_axes_used, key))
    grid = shape[:leading]
    if leading == len(key) == 1:  # a lookup: negative rows count from the end, flat ones too
        return key[0].astype(np.intp, copy=False), leading
    if math.prod(shape) <= 4 * size:
        return np.arange(math.prod(grid)).reshape(grid)[key], leading
    picked = [np.broadcast_to(line, grid)[key] for line in np.indices(grid, sparse=True)]
    return np.asarray(np.ravel_multi_index(picked, grid)), leading


def _axes_used(entry: Any) -> int:
    if type(entry) is np.ndarray and entry.dtype.kind == "b":
        return int(entry.ndim)
    return int(entry is not None)
