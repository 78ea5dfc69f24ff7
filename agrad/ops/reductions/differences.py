"""Differences between neighbours, and the derivatives that they estimate."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from agrad.graph.value import plain
from agrad.ops.reductions.lanes import along
from agrad.primitives.operands import NUMBERS, Array, Axis, Operand, operand
from agrad.primitives.publishing import implements, implements_many

__all__ = ["diff", "ediff1d", "gradient"]


@implements(np.diff)
def diff(
    a: Operand,
    n: int = 1,
    axis: int = -1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Array:
    """The difference between each element and the one before it, taken `n` times."""
    x = operand(a)
    if n == 0:
        return x
    if n < 0:
        raise ValueError(f"`n` counts differences, so it cannot be {n}.")
    if not x.ndim:
        raise ValueError("`diff` needs an array with at least one dimension.")
    axis = normalize_axis_index(axis, x.ndim)
    if prepend is not None or append is not None:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [operand(part) for part in (prepend, x, append) if part is not None]
        x = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    subtract = np.not_equal if x.dtype == bool else np.subtract
    for _ in range(n):
        x = subtract(x[along(axis, slice(1, None))], x[along(axis, slice(-1))])
    return x


@implements(np.ediff1d)
def ediff1d(ary: Operand, to_end: Operand | None = None, to_begin: Operand | None = None) -> Array:
    """The differences of the flattened array, between `to_begin` and `to_end`."""
    x = operand(ary).reshape(-1)
    steps = x[1:] - x[:-1]
    parts = [operand(part).reshape(-1) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, dtype=x.dtype) if len(parts) > 1 else steps


def _inexact(x: Operand) -> Array:
    array = operand(x)
    return array.astype(float) if array.dtype.kind in "iu" else array


def _even_slopes(f: Array, step: Array, edge_order: int) -> list[Array]:
    inner = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        return [(f[..., 1:2] - f[..., :1]) / step, inner, (f[..., -1:] - f[..., -2:-1]) / step]
    first = -1.5 / step * f[..., :1] + 2.0 / step * f[..., 1:2] - 0.5 / step * f[..., 2:3]
    last = 0.5 / step * f[..., -3:-2] - 2.0 / step * f[..., -2:-1] + 1.5 / step * f[..., -1:]
    return [first, inner, last]


def _uneven_slopes(f: Array, steps: Array, edge_order: int) -> list[Array]:
    """The slope at each point of the parabola through it and its two nearest neighbours."""
    slopes = (f[..., 1:] - f[..., :-1]) / steps
    before, after = steps[:-1], steps[1:]
    inner = (after * slopes[..., :-1] + before * slopes[..., 1:]) / (before + after)
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:  # a chord's slope is the mean of the parabola's at its two ends
        first, last = 2 * first - inner[..., :1], 2 * last - inner[..., -1:]
    return [first, inner, last]


def _slopes(f: Array, spacing: Any, axis: int, edge_order: int) -> Array:
    if f.shape[axis] <= edge_order:
        raise ValueError(
            f"edge_order={edge_order} needs {edge_order + 1} elements along axis {axis}, "
            f"but there are {f.shape[axis]}."
        )
    f = np.swapaxes(f, axis, -1)
    if type(spacing) not in NUMBERS:
        spacing = _inexact(spacing)
    shape = np.shape(plain(spacing))
    if not shape:
        parts = _even_slopes(f, spacing, edge_order)
    elif shape == f.shape[-1:]:
        parts = _uneven_slopes(f, spacing[1:] - spacing[:-1], edge_order)
    else:
        raise ValueError(
            f"the spacing for axis {axis} must be a number or {f.shape[-1]} coordinates, but has "
            f"shape {shape}."
        )
    return np.concatenate([np.swapaxes(part, axis, -1) for part in parts], axis, dtype=f.dtype)


@implements_many(np.gradient)
def gradient(f: Operand, *varargs: Operand, axis: Axis = None, edge_order: int = 1) -> Any:
    """Estimate the slopes of sampled values by central differences: one tensor for each axis.

    The spacings or coordinates in `varargs` are differentiable too.
    """
    values = _inexact(f)
    axes = range(values.ndim) if axis is None else normalize_axis_tuple(axis, values.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not operand(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(
            f"`gradient` takes one number, or a spacing for each of the {len(axes)} axes, but "
            f"got {len(spacings)}."
        )
    if edge_order not in (1, 2):
        raise ValueError(f"`edge_order` must be 1 or 2, not {edge_order}.")
    slopes = tuple(_slopes(values, *pair, edge_order) for pair in zip(spacings, axes, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes
