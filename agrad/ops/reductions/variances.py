"""The variance and the standard deviation, with and without NaNs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.value import plain
from agrad.ops.reductions.lanes import Mask, as_mask, divided, lane_size, masked, with_axes
from agrad.primitives import batching
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.following import either
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Axis, Operand, constant, operand
from agrad.primitives.publishing import implements

__all__ = ["nanstd", "nanvar", "std", "var"]


def _center(x: Array, axis: Axis, where: Mask, centered: bool) -> tuple[Array, Array]:
    """The mean, and `x` less it: in at least single precision, with 0 for what is left out."""
    x = masked(x.astype(np.float32) if x.dtype == np.float16 else x, where)
    if centered:
        return 0.0, x
    mean = divided(x.sum(axis, keepdims=True), lane_size(x.shape, axis, where))
    return mean, masked(x - mean, where)


def _real(x: Array) -> Array:
    """A spread is real, even where `dtype` has it stored as a complex number."""
    return x.real if x.dtype.kind == "c" else x


def _freedom(x: Array, axis: Axis, where: Mask, ddof: float) -> Any:
    return np.maximum(lane_size(x.shape, axis, where) - ddof, 0)


def _var_rule(g: Array, x: Array, axis: Axis, ddof: float, where: Mask, centered: bool) -> Array:
    g = with_axes(_real(g), x.shape, axis)
    _, deviations = _center(x, axis, where, centered)
    factor = divided(g, _freedom(x, axis, where, ddof) / 2)
    return masked(repair_zeros(g, factor * deviations), where)


def _std_rule(
    g: Array, x: Array, out: Array, axis: Axis, ddof: float, where: Mask, centered: bool
) -> Array:
    g, out = with_axes(_real(g), x.shape, axis), with_axes(_real(out), x.shape, axis)
    mean, deviations = _center(x, axis, where, centered)
    freedom = _freedom(x, axis, where, ddof)
    part = either(
        _is_accurate(plain(out), plain(mean), x.dtype),
        lambda: divided(g, freedom) / out * deviations,
        lambda: _rescaled_std_rule(g, deviations, freedom, axis, where, centered),
    )
    return masked(part, where)


def _rescaled_std_rule(
    g: Array, deviations: Array, freedom: Array, axis: Axis, where: Mask, centered: bool
) -> Array:
    # A second pass takes out the mean's rounding error, so that equal elements give exactly 0.
    _, deviations = _center(deviations, axis, where, centered)
    # The gradient does not depend on the scale, so choose one at which squares are safe.
    scale = np.abs(plain(deviations)).max(axis, keepdims=True, initial=0)
    kink = (scale == 0) & (freedom > 0)
    unit = deviations / np.where(kink, 1, scale)
    squares = np.real(unit * np.conjugate(unit)).sum(axis, keepdims=True)
    factor = np.where(kink, 0, divided(g, np.sqrt(freedom)) / np.sqrt(np.where(kink, 1, squares)))
    return repair_zeros(g, factor * unit)


def _is_accurate(std: Any, mean: Any, dtype: np.dtype[Any]) -> Array:
    """Which lanes' results were spared overflow, underflow and the rounding of their mean."""
    limits = max(np.finfo(dtype), np.finfo(std.dtype), key=lambda limits: float(limits.eps))
    floor = np.sqrt(limits.eps) * np.abs(mean) + np.sqrt(limits.tiny / limits.eps)
    return (std > floor) & (std < np.inf)


def _declare(
    numpys: Callable[..., Any], rule: Callable[..., Any], skips_nans: bool
) -> Callable[..., Array]:
    def forward(
        x: Any,
        axis: Axis,
        dtype: Any,
        ddof: float,
        keepdims: bool,
        where: Mask,
        centered: bool,
        given_where: Mask,
    ) -> Any:
        # NumPy finds the NaNs itself. Masking them out as well would cost it pairwise summation.
        mean = {"mean": np.zeros((), x.dtype)} if centered else {}
        return numpys(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=given_where, **mean)

    op = primitive(
        numpys.__name__, forward, rule, cost=5, holomorphic=False, batch=batching.along("axis")
    )

    def function(
        a: Operand,
        axis: Axis,
        dtype: Any,
        ddof: Any,
        keepdims: bool,
        where: Any,
        mean: Operand | None,
        correction: Any,
    ) -> Array:
        x, where, ddof = operand(a), as_mask(where), constant(ddof, "`ddof`")
        if correction is not None:
            if ddof != 0:
                raise ValueError("`ddof` and `correction` are the same thing: pass only one.")
            ddof = constant(correction, "`correction`")
        counted = where & ~np.isnan(plain(x)) if skips_nans else where
        if dtype is None and x.dtype.kind not in "fc":
            dtype = np.float64
        if mean is not None:
            difference = np.subtract(x, mean if np.isscalar(mean) else operand(mean))
            # NumPy's NaN-skipping functions subtract in place, and so keep the dtype.
            x = difference.astype(x.dtype) if skips_nans and x.dtype.kind in "fc" else difference
        return op(x, axis, dtype, ddof, keepdims, counted, mean is not None, where)

    return function


_var = _declare(np.var, _var_rule, skips_nans=False)
_std = _declare(np.std, _std_rule, skips_nans=False)
_nanvar = _declare(np.nanvar, _var_rule, skips_nans=True)
_nanstd = _declare(np.nanstd, _std_rule, skips_nans=True)


@implements(np.var)
def var(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Operand = True,
    mean: Operand | None = None,
    correction: float | None = None,
) -> Array:
    """The variance over `axis`."""
    return _var(a, axis, dtype, ddof, keepdims, where, mean, correction)


@implements(np.std)
def std(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Operand = True,
    mean: Operand | None = None,
    correction: float | None = None,
) -> Array:
    """The standard deviation over `axis`.

    Where all the elements are equal, the gradient is 0.
    """
    return _std(a, axis, dtype, ddof, keepdims, where, mean, correction)


@implements(np.nanvar)
def nanvar(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Operand = True,
    mean: Operand | None = None,
    correction: float | None = None,
) -> Array:
    """The variance over `axis`, skipping NaNs. Their gradient is 0."""
    return _nanvar(a, axis, dtype, ddof, keepdims, where, mean, correction)


@implements(np.nanstd)
def nanstd(
    a: Operand,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Operand = True,
    mean: Operand | None = None,
    correction: float | None = None,
) -> Array:
    """The standard deviation over `axis`, skipping NaNs. Their gradient is 0."""
    return _nanstd(a, axis, dtype, ddof, keepdims, where, mean, correction)
