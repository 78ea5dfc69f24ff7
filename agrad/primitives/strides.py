"""Arrays' layouts in memory, which decide whether a reshape is a view, and how a sum rounds."""

import functools
from typing import Any

import numpy as np

from agrad.graph.node import Shape


def memory_order(array: Any) -> list[int]:
    """The axes, from the one with the longest stride to the one with the shortest."""
    strides = array.strides
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def is_dense(array: Any) -> bool:
    """Whether the elements fill one block of memory, in any order of the axes."""
    if array.flags.c_contiguous:
        return True
    expected, shape, strides = array.itemsize, array.shape, array.strides
    for axis in reversed(memory_order(array)):
        if shape[axis] > 1 and strides[axis] != expected:
            return False
        expected *= shape[axis]
    return True


def copy_with_gaps(array: Any) -> Any:
    """A copy whose memory order NumPy treats as it does the array's.

    A column `a[:, 0]` has gaps between its elements, so a reshape of it may copy and a sum may
    round differently. A dense copy would lose that. Here the gaps stay, and only get shorter.
    """
    if array.flags.c_contiguous:
        return array.copy()
    if 0 in array.strides:
        once = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        if once.shape != array.shape:
            return np.broadcast_to(copy_with_gaps(once), array.shape)
    size, offset, strides = _shortened(array.shape, array.strides, array.itemsize)
    copy = np.ndarray(array.shape, array.dtype, np.empty(size, array.dtype), offset, strides)
    copy[...] = array
    return copy


@functools.lru_cache(maxsize=256)
def _shortened(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int, Shape]:
    """The elements to allocate, the offset in bytes and the strides for `copy_with_gaps`."""
    short, offset = list(strides), 0
    inner, short_inner, length = itemsize, itemsize, 1  # the strides and length of the last axis
    for axis in sorted(range(len(shape) - 1, -1, -1), key=lambda axis: abs(strides[axis])):
        if shape[axis] > 1:
            ratio, rest = divmod(abs(strides[axis]), inner)
            # NumPy merges two axes if this ratio is the inner one's length. From twice that on,
            # no later slicing can make it so, and all such gaps behave alike.
            step = short_inner * (
                ratio if length <= ratio < 2 * length and not rest else 2 * length
            )
            short[axis] = step if strides[axis] > 0 else -step
            offset += 0 if strides[axis] > 0 else step * (shape[axis] - 1)
            inner, short_inner, length = abs(strides[axis]), step, shape[axis]
    return short_inner * length // itemsize, offset, tuple(short)
