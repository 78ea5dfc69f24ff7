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
    """A copy of a slice that NumPy treats as it treats the slice: only long gaps get shorter."""
    if array.flags.c_contiguous:
        return array.copy()
    size, offset, strides = _shortened(array.shape, array.strides, array.itemsize)
    copy = np.ndarray(array.shape, array.dtype, np.empty(size, array.dtype), offset, strides)
    copy[...] = array
    return copy


@functools.lru_cache(maxsize=256)
def _shortened(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int, Shape]:
    """The elements to allocate, the offset in bytes and the strides for `copy_with_gaps`."""
    short, offset = list(strides), 0
    span = short_span = itemsize  # the bytes that the inner axes cover, there and here
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        if shape[axis] > 1:
            step = abs(strides[axis])
            # A gap as long as the span is one that no further slicing with a step can close.
            short_step = short_span * min(step, 2 * span) // span if span else short_span
            short_step = max(-(-short_step // itemsize) * itemsize, short_span)
            short[axis] = short_step if strides[axis] > 0 else -short_step
            offset += 0 if strides[axis] > 0 else short_step * (shape[axis] - 1)
            span, short_span = step * shape[axis], short_step * shape[axis]
    return short_span // itemsize, offset, tuple(short)
