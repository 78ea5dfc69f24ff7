"""Sliding windows, and their transpose, which adds overlapping windows up."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_tuple

from agrad.ops.indexing.keys import along
from agrad.primitives import batching
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements
from agrad.primitives.views import viewing

__all__ = ["sliding_window_view"]


def _overlap_add_forward(windows: Any, axes: tuple[int, ...]) -> Any:
    for axis in reversed(axes):
        if windows.shape[axis] < windows.shape[-1]:  # the sum is symmetric: loop over the shorter
            windows = windows.swapaxes(axis, -1)
        *shape, width = windows.shape
        count = shape[axis]
        shape[axis] = count + width - 1
        total = np.zeros(shape, windows.dtype)
        for offset in range(width):
            total[along(axis, slice(offset, offset + count))] += windows[..., offset]
        windows = total
    return windows


_windows = primitive(
    "sliding_window_view",
    lambda x, widths, axes: stride_tricks.sliding_window_view(x, widths, axes),
    lambda g, widths, axes: _overlap_add(g, widths, axes),
    cost=2,
    forward_cost=lambda *_: 0,  # it gives a view
    holomorphic=False,
    batch=batching.along("axes"),
)
_overlap_add: Callable[..., Array] = primitive(
    "overlap_add",
    lambda windows, widths, axes: _overlap_add_forward(windows, axes),
    lambda g, widths, axes: _windows(g, widths, axes),
    cost=0,
    holomorphic=False,
    batch=batching.along("axes"),
)
_windows_view = viewing(_windows, repeats=True)


@implements(stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Operand,
    window_shape: int | Sequence[int],
    axis: int | Sequence[int] | None = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> Array:
    """Every window of a given shape, along new last axes."""
    if writeable:
        raise ValueError("the windows of a tensor cannot be written. Assign to the tensor itself.")
    a = operand(x)
    given: Any = window_shape if np.iterable(window_shape) else (window_shape,)
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim, "axis", True)
    return _windows_view(a, tuple(map(operator.index, given)), axes)
