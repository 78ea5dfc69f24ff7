"""Polynomials, with the highest power first."""

from __future__ import annotations

import numpy as np

from agrad.primitives.following import in_c_order
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

__all__ = ["polyval", "vander"]


@implements(np.polyval)
def polyval(p: Operand, x: Operand) -> Array:
    """The polynomial with coefficients `p`, highest power first, at `x`."""
    if isinstance(x, np.poly1d):
        raise TypeError("`polyval` cannot compose tensors with a poly1d. Pass numbers as `x`.")
    points = operand(x)
    out = np.zeros(points.shape, points.dtype)
    for coefficient in operand(p):
        out = out * points + coefficient
    return out


@implements(np.vander)
def vander(x: Operand, N: int | None = None, increasing: bool = False) -> Array:
    """The matrix whose columns are the powers of `x`, from `N - 1` down to 0."""
    points = operand(x)
    if points.ndim != 1:
        raise ValueError(f"`vander` takes a vector, not an array of shape {points.shape}.")
    columns = points.size if N is None else N
    factors = np.broadcast_to(points[:, None], (points.size, columns))
    one = np.ones((), np.promote_types(points.dtype, int))
    powers = np.cumprod(np.where(np.arange(columns) == 0, one, factors), axis=1)
    return in_c_order(powers if increasing else powers[:, ::-1])
