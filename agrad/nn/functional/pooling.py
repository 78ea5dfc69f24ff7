"""Pooling: the largest value, or the mean, of each window."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad import native
from agrad.graph.value import plain
from agrad.nn.functional.formulas import cast, real
from agrad.nn.functional.gating import gated
from agrad.nn.functional.windows import Pair, Windows, fold, patches_cost, unfold, windows_over
from agrad.primitives.batching import over_leading_axes
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand
from agrad.primitives.publishing import implements


def check_ties(ties: str) -> None:
    if ties not in ("shared", "first"):
        raise ValueError(f"ties must be 'shared' or 'first' (PyTorch's rule), not {ties!r}.")


def _cost(x: Any, windows: Windows) -> float:
    return 2 * patches_cost(x, windows)


def _max_pool_forward(x: Any, windows: Windows, first: bool) -> Any:
    if fused := native.kernels("pooling", _cost(x, windows), x):
        return fused.max_pool(x, windows)
    out = np.full((*x.shape[:-2], *windows.steps), -np.inf, x.dtype)
    for (*_, rows, columns), pixels in windows.taps():
        reached = out[..., rows, columns]
        np.maximum(reached, x[pixels], out=reached)
    return out


def _shares_forward(x: Any, out: Any, windows: Windows, first: bool) -> Any:
    """What each place in each window gets of that window's gradient. Padding gets none."""
    winners = np.zeros((*out.shape[:-2], windows.area, *windows.steps), np.bool_)
    open_windows = np.ones(out.shape, np.bool_)
    for patch, pixels in windows.taps():
        reached = (..., *patch[-2:])
        won = (x[pixels] == out[reached]) | np.isnan(x[pixels])
        if first:
            won &= open_windows[reached]
            open_windows[reached] &= ~won
        winners[patch] = won
    return winners if first else winners / np.maximum(winners.sum(-3, x.dtype, keepdims=True), 1)


_shares = ConstantOp(
    "max_pool2d_shares",
    _shares_forward,
    forward_cost=lambda x, out, windows, first: _cost(x, windows),
    batch=over_leading_axes(2, 2, broadcasts=False),
)


def _max_pool_rule(g: Array, x: Array, out: Array, windows: Windows, first: bool) -> Array:
    if fused := native.kernels("pooling", _cost(x, windows), g, x, out):
        return fused.gradient(g, x, out, windows, first)
    shares = _shares(plain(x), plain(out), windows, first)
    return fold(gated(g[..., None, :, :], shares), windows)


_max_pool2d = primitive(
    "max_pool2d",
    _max_pool_forward,
    _max_pool_rule,
    cost=_cost,
    batch=over_leading_axes(2),
)


def _pool_windows(
    x: Array, kernel: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil: bool
) -> Windows:
    windows = windows_over(
        x.shape, kernel, kernel if stride is None else stride, padding, dilation, ceil
    )
    if any(2 * axis.before > axis.kernel for axis in windows):
        raise ValueError(f"padding={padding} must be at most half of kernel_size={kernel}.")
    return windows


@implements()
def max_pool2d(
    input: Operand,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    *,
    ties: str = "shared",
) -> Array:
    """The largest value in each window.

    The stride is by default the kernel's size. `ceil_mode` keeps windows that run off the edge.
    Equal values share the gradient evenly. With `ties="first"`, which is PyTorch's rule, the first
    gets all of it: the two differ wherever an image is flat, as under an occluding patch.
    """
    check_ties(ties)
    x, dtype = real(input, "max_pool2d")
    windows = _pool_windows(x, kernel_size, stride, padding, dilation, bool(ceil_mode))
    return cast(_max_pool2d(x, windows, ties == "first"), dtype)


@implements()
def avg_pool2d(
    input: Operand, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0
) -> Array:
    """The mean of each window, in which padding counts as zeros."""
    x, dtype = real(input, "avg_pool2d")
    windows = _pool_windows(x, kernel_size, stride, padding, 1, False)
    return cast(unfold(x, windows, 0).mean(-3), dtype)


@implements()
def adaptive_avg_pool2d(input: Operand, output_size: int | Sequence[int | None] | None) -> Array:
    """Means of windows that cut the image into `output_size`. A size of None keeps that axis."""
    x, dtype = real(input, "adaptive_avg_pool2d")
    if x.ndim not in (3, 4) or 0 in x.shape[-2:]:
        raise ValueError(
            "adaptive_avg_pool2d needs images of shape (batch, channels, height, width), or with "
            f"no batch, that have pixels, and not {x.shape}."
        )
    sizes = list(output_size) if isinstance(output_size, Sequence) else [output_size] * 2
    if len(sizes) != 2 or any(size is not None and operator.index(size) < 1 for size in sizes):
        raise ValueError(f"output_size must be one or two positive integers, not {output_size}.")
    if sizes == [1, 1]:
        return cast(x.mean((-2, -1), keepdims=True), dtype)
    for size in sizes[::-1]:
        x = _shrunk(x, size or x.shape[-1]).swapaxes(-1, -2)
    return cast(x, dtype)


def _shrunk(x: Array, size: int) -> Array:
    """The last axis as the means of `size` stretches, which overlap if they cannot be even."""
    length = x.shape[-1]
    if length % size == 0:
        return x.reshape((*x.shape[:-1], size, length // size)).mean(-1)
    ends = [(i * length // size, -(-(i + 1) * length // size)) for i in range(size)]
    return np.stack([x[..., start:stop].mean(-1) for start, stop in ends], -1)
