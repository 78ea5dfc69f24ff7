"""Norms of vectors and matrices."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from agrad.graph.value import is_recorded, plain
from agrad.ops.linalg.matrices import factoring_cost, with_value
from agrad.ops.linalg.solving import inverse
from agrad.ops.linalg.spectra import svdvals
from agrad.primitives import batching
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import either
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Axis, Operand, constant, operand
from agrad.primitives.publishing import implements

__all__ = ["cond", "matrix_norm", "norm", "vector_norm"]

Order: TypeAlias = float | Literal["fro", "f", "nuc"] | None


def _p_norm_forward(x: Any, p: float, axes: Any, keepdims: bool) -> Any:
    if p == 2 and (axes is None or 0 < len(axes) <= 2):
        return np.linalg.norm(x, None, axes, keepdims)  # which has faster paths
    return np.linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=p)


def _p_norm_rule(g: Array, x: Array, out: Array, p: float, axes: Any, keepdims: bool) -> Array:
    if p == 0:
        return np.zeros(x.shape, x.dtype)
    if not keepdims and axes is not None:
        g, out = np.expand_dims(g, axes), np.expand_dims(out, axes)
    limits, powers = np.finfo(out.dtype), plain(out) ** p
    return either(
        (powers >= limits.tiny / limits.eps) & (powers <= limits.max),
        lambda: x * (g / out) if p == 2 else g * _slopes(x, out, p),
        lambda: _rescaled_rule(g, x, p, axes),
    )


def _rescaled_rule(g: Array, x: Array, p: float, axes: Any) -> Array:
    """For powers that overflow or underflow. The gradient is the same at any scale."""
    sizes = abs(plain(x))
    if p > 0:
        scale = sizes.max(axes, keepdims=True, initial=0)
    else:
        scale = sizes.min(axes, keepdims=True, initial=np.inf)
    kink = scale == 0
    x = np.where(kink, 1, x) / np.where(kink, 1, scale)
    return repair_zeros(g, np.where(kink, 0, g) * _slopes(x, _p_norm(x, p, axes, True), p))


def _slopes(x: Array, norms: Array, p: float) -> Array:
    if p == 2:
        return x / norms
    sizes = np.where(plain(x) == 0, norms, abs(x))
    slopes = x / sizes * (sizes / norms) ** (p - 1)
    return np.where(plain(x) == 0, 0, slopes)


_p_norm = primitive(
    "norm",
    _p_norm_forward,
    _p_norm_rule,
    cost=lambda x, p: x.size * (1 if p == 2 else 20),
    holomorphic=False,
    batch=batching.along("axes"),
)
_numpys_cond = ConstantOp(
    "cond", np.linalg.cond, forward_cost=factoring_cost(10), batch=batching.over_leading_axes(2)
)


def _inexact(x: Operand) -> Array:
    array = operand(x)
    return array if array.dtype.kind in "fc" else array.astype(float)


def _largest(sizes: Array, axes: Axis, keepdims: bool) -> Array:
    """The maximum of numbers that are not negative, which is 0 if there are none."""
    return (sizes.max if sizes.size else sizes.sum)(axes, keepdims=keepdims)


def _of_vectors(x: Array, order: Any, axes: Axis, keepdims: bool) -> Array:
    if isinstance(order, str):
        raise ValueError(f"{order!r} is no norm of vectors. Pass a number as `ord`, or two axes.")
    if order == np.inf:
        return _largest(abs(x), axes, keepdims)
    if order == -np.inf:
        return abs(x).min(axes, keepdims=keepdims)
    if order == 1:
        return abs(x).sum(axes, keepdims=keepdims)
    return _p_norm(x, 2 if order is None else float(order), axes, keepdims)


def _of_matrices(x: Array, order: Any, axes: tuple[int, ...], keepdims: bool) -> Array:
    if order in (None, "fro", "f"):
        return _p_norm(x, 2, axes, keepdims)
    if order in (2, -2, "nuc"):
        sizes = abs(svdvals(np.moveaxis(x, axes, (-2, -1))))  # abs makes 0 a kink
    elif order in (1, -1, np.inf, -np.inf):
        summed_last = axes[::-1] if abs(order) == 1 else axes
        sizes = abs(np.moveaxis(x, summed_last, (-2, -1))).sum(-1)
    else:
        raise ValueError(
            f"{order!r} is no norm of matrices. `ord` may be 'fro', 'nuc', or plus or minus 1, 2 "
            "or inf. For a norm of all elements, use np.linalg.vector_norm."
        )
    if order == "nuc":
        out = sizes.sum(-1)
    else:
        out = _largest(sizes, -1, False) if order > 0 else sizes.min(-1)
    return np.expand_dims(out, axes) if keepdims else out


@implements(np.linalg.norm)
def norm(x: Operand, ord: Order = None, axis: Axis = None, keepdims: bool = False) -> Array:
    """A norm of vectors along one axis, or of matrices along two.

    Where the norm is 0, so is its gradient. The gradient stays right for entries so large or so
    small that NumPy's value overflows or underflows.
    """
    array, order = _inexact(x), constant(ord, "the order of a norm")
    if axis is None and order is None:
        return _p_norm(array, 2, None, keepdims)
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else plain(axis), array.ndim)
    if len(axes) not in (1, 2):
        raise ValueError(
            f"norm works along one axis or two, not {len(axes)}. Pass axis=, or use "
            "np.linalg.vector_norm."
        )
    return (_of_vectors if len(axes) == 1 else _of_matrices)(array, order, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(
    x: Operand, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """A norm of the elements along any axes, with the edges of `norm`."""
    array = _inexact(x)
    axes = None if axis is None else normalize_axis_tuple(plain(axis), array.ndim)
    return _of_vectors(array, constant(ord, "the order of a norm"), axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    """A norm of the matrices in the last two axes, with the edges of `norm`."""
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Operand, p: Order = None) -> Array:
    """The condition number. It is infinite at a singular matrix, and has no gradient there."""
    array, order = operand(x), constant(p, "the order of a norm")
    value = _numpys_cond(array, order)
    if not is_recorded(array):
        return value
    with np.errstate(all="ignore"):
        if order in (None, 2, -2):
            s = svdvals(array)
            ratio = s[..., -1] / s[..., 0] if order == -2 else s[..., 0] / s[..., -1]
        else:
            ratio = matrix_norm(array, ord=order) * matrix_norm(inverse(array), ord=order)
    return with_value(ratio, value)
