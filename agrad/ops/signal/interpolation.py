"""The straight lines between samples: their values, and the area under them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from agrad.graph.value import plain
from agrad.ops.indexing.subscripts import getitem
from agrad.ops.reductions.lanes import along
from agrad.ops.reductions.surrogates import surrogate
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import maybe_any, refuse
from agrad.primitives.operands import NUMBERS, Array, Operand, operand
from agrad.primitives.publishing import implements

__all__ = ["interp", "trapezoid"]

_as_interp = surrogate("interp")
_numpys_interp = ConstantOp("interp", np.interp, cost=60, batch=batching.over_leading_axes(0))
_segments = ConstantOp("searchsorted", np.searchsorted, cost=60)


def _one_period(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """The samples moved into one period, in order, with one more beyond each end."""
    xp = xp % period
    order = np.argsort(plain(xp))
    order = np.concatenate([order[-1:], order, order[:1]])
    laps = np.zeros(order.size)
    laps[[0, -1]] = -1, 1
    return getitem(xp, order) + laps * period, getitem(fp, order)


def _formula(x: Array, xp: Array, fp: Array, left: Array, right: Array, period: Array) -> Array:
    x, xp = x.astype(float).reshape(-1), xp.astype(float)
    fp = fp.astype(np.result_type(fp.dtype, float))
    if period is not None:
        period, left, right = abs(period), None, None
        x, (xp, fp) = x % period, _one_period(xp, fp, period)
    points, knots = plain(x), plain(xp)
    refuse(
        ~(knots[:-1] <= knots[1:]),
        ValueError,
        "`xp` must be increasing. Sort it, and `fp` with it, by np.argsort(xp).",
    )

    # Segment i ends at knot i. The first and the last lie outside the knots, and are flat.
    after, before = _segments(knots, points, "right"), _segments(knots, points, "left")
    steps = (fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1])
    slopes = np.concatenate([np.zeros(1), steps, np.zeros(1)])
    slope = getitem(slopes, after)
    if maybe_any(before != after):  # on a knot, the two segments that meet there tie
        slope = (slope + getitem(slopes, before)) / 2

    start = np.maximum(after - 1, 0)
    below, above = points < knots[0], points > knots[-1]
    out = getitem(fp, start) + slope * np.where(below | above, 0, x - getitem(xp, start))
    for outside, fill in ((below, left), (above, right)):
        if fill is not None:
            out = np.where(outside, fill, out)
    return out


@implements(np.interp)
def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Operand | None = None,
    right: Operand | None = None,
    period: Operand | None = None,
) -> Array:
    """The value at `x` of the straight lines through the points `(xp, fp)`.

    Every argument is differentiable. Exactly on a point, the slope is the mean of the slopes on
    its two sides, and beyond the ends it is 0. `xp` must be increasing, unless there is a `period`.
    """
    given: list[Any] = [v if v is None else operand(v) for v in (x, xp, fp, left, right, period)]
    value = _numpys_interp(*given)
    return _as_interp(value, lambda: _formula(*given), *given)


@implements(np.trapezoid)
def trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    """The integral along `axis` by the trapezoid rule, at coordinates `x` or in steps of `dx`."""
    values = operand(y)
    if x is None:
        widths = dx if type(dx) in NUMBERS else operand(dx)
    elif (coordinates := operand(x)).ndim == 1:
        trailing = values.ndim - 1 - normalize_axis_index(axis, values.ndim)
        widths = np.diff(coordinates)[(..., *[None] * trailing)]
    else:
        widths = np.diff(coordinates, axis=axis)
    own = normalize_axis_index(axis, values.ndim)
    heights = values[along(own, slice(1, None))] + values[along(own, slice(-1))]
    return (widths * heights / 2.0).sum(axis)
