"""Convolution and pooling: ops on the windows that slide over an image."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from agrad.graph import costs
from agrad.graph.value import plain
from agrad.nn.functional.kernels import add_into, cast, gated, real
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements

Pair: TypeAlias = int | Sequence[int]


def pair(value: Any, name: str, least: int = 1) -> tuple[int, int]:
    values = [operator.index(item) for item in np.atleast_1d(value)]
    if len(values) not in (1, 2) or min(values) < least:
        raise ValueError(f"{name} must be one or two integers of at least {least}, not {value}.")
    return values[0], values[-1]


class _Axis(NamedTuple):
    """How windows slide along the height or the width."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int  # padding
    steps: int

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """For each place in the kernel: the windows where it is not on padding, and its pixels."""
        for tap in range(self.kernel):
            offset = tap * self.dilation - self.before
            first = max(0, -(offset // self.stride))
            stop = min(self.steps, -((offset - self.length) // self.stride))
            if first < stop:
                pixels = offset + first * self.stride, offset + stop * self.stride, self.stride
                yield tap, slice(first, stop), slice(*pixels)


class _Windows(NamedTuple):
    rows: _Axis
    columns: _Axis

    def taps(self) -> Iterator[tuple[Any, Any]]:
        """Indices into the patches, each with the index of the same values in the image."""
        for i, rows, from_rows in self.rows.taps():
            for j, columns, from_columns in self.columns.taps():
                yield (
                    (..., i * self.columns.kernel + j, rows, columns),
                    (..., from_rows, from_columns),
                )


def _windows(
    shape: tuple[int, ...], kernel: Pair, stride: Pair, padding: Any, dilation: Pair, ceil: bool
) -> _Windows:
    if len(shape) not in (3, 4):
        raise ValueError(
            f"images have shape (batch, channels, height, width), or no batch, and not {shape}."
        )
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(f"padding must be 'same', 'valid' or integers, not {padding!r}.")
    same = isinstance(padding, str) and padding == "same"
    axes = []
    for length, size, step, pad, gap in zip(
        shape[-2:],
        pair(kernel, "kernel_size"),
        pair(stride, "stride"),
        pair(0 if isinstance(padding, str) else padding, "padding", 0),
        pair(dilation, "dilation"),
        strict=True,
    ):
        if same and step != 1:
            raise ValueError("padding='same' needs a stride of 1. Give the padding in pixels.")
        span = gap * (size - 1) + 1
        total = span - 1 if same else 2 * pad
        steps = (length + total - span + ceil * (step - 1)) // step + 1
        if ceil and (steps - 1) * step >= length + pad:  # no window starts beyond the image
            steps -= 1
        if steps < 1:
            raise ValueError(
                f"a window of {span} pixels does not fit in {length + total}, padding included. "
                "Use a smaller kernel or more padding. The images have shape "
                f"{shape}, in which the height and the width come last."
            )
        axes.append(_Axis(length, size, step, gap, total // 2, steps))
    return _Windows(*axes)


def _unfold_forward(x: Any, windows: _Windows, fill: float) -> Any:
    """From (..., height, width) to (..., place in the kernel, window's row, window's column)."""
    rows, columns = windows
    shape = (*x.shape[:-2], rows.kernel * columns.kernel, rows.steps, columns.steps)
    patches = np.full(shape, fill, x.dtype)
    for patch, pixels in windows.taps():
        patches[patch] = x[pixels]
    return patches


def _fold_forward(patches: Any, windows: _Windows) -> Any:
    x = np.zeros((*patches.shape[:-3], windows.rows.length, windows.columns.length), patches.dtype)
    for patch, pixels in windows.taps():
        x[pixels] += patches[patch]
    return x


_unfold: Any = primitive("unfold", _unfold_forward, lambda g, windows: _fold(g, windows), cost=2)
_fold: Any = primitive("fold", _fold_forward, lambda g, windows: _unfold(g, windows, 0), cost=2)


def _grouped(x: Array, groups: int) -> Array:
    """From (batch, channels, ..., rows, columns) to one matrix per image and group."""
    depth = int(np.prod(x.shape[1:-2])) // groups
    return x.reshape((len(x), groups, depth, x.shape[-2] * x.shape[-1]))


def _filters(weight: Array, groups: int) -> Array:
    return weight.reshape((groups, len(weight) // groups, -1))


def _conv_forward(x: Any, weight: Any, bias: Any, windows: _Windows, groups: int) -> Any:
    out = _filters(weight, groups) @ _grouped(_unfold_forward(x, windows, 0), groups)
    out = out.reshape(len(x), len(weight), windows.rows.steps, windows.columns.steps)
    return add_into(out, bias[:, None, None])


def _conv_input_rule(
    g: Array, weight: Array, windows: _Windows, groups: int, x_shape: tuple[int, ...]
) -> Array:
    patches = _filters(weight, groups).swapaxes(-1, -2) @ _grouped(g, groups)
    taps = weight.shape[2] * weight.shape[3]
    return _fold(patches.reshape((*x_shape[:2], taps, *g.shape[2:])), windows)


def _conv_weight_rule(
    g: Array, x: Array, windows: _Windows, groups: int, weight_shape: tuple[int, ...]
) -> Array:
    patches = _grouped(_unfold(x, windows, 0), groups)  # made again: it is many times x's size
    return (_grouped(g, groups) @ patches.swapaxes(-1, -2)).sum(0).reshape(weight_shape)


def _conv_cost(x: Any, weight: Any, out: Any) -> float:
    moved = x.size * weight.shape[2] * weight.shape[3]
    return float(moved * costs.ELEMENT + out.size * weight[0].size * out.itemsize / 2 * costs.FLOP)


_conv2d = primitive(
    "conv2d",
    _conv_forward,
    _conv_input_rule,
    _conv_weight_rule,
    lambda g: g.sum((0, 2, 3)),
    cost=_conv_cost,
)


@implements()
def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlate images with filters.

    Args:
        input: Of shape (batch, channels, height, width). The batch may be left out.
        weight: Of shape (out channels, channels / groups, kernel height, kernel width).
        bias: One number per out channel.
        stride: Pixels between windows: one number, or one for each axis.
        padding: Zeros on each side, or "same" or "valid".
        dilation: Pixels between the kernel's taps.
        groups: Split the channels into so many independent convolutions.
    """
    x, w = operand(input), operand(weight)
    if w.ndim != 4 or groups < 1 or len(w) % groups:
        raise ValueError(
            "conv2d needs a weight of shape (out, in / groups, height, width), where groups "
            f"divides out, and not {w.shape} with groups={groups}."
        )
    windows = _windows(x.shape, w.shape[2:], stride, padding, dilation, False)
    if x.shape[-3] != w.shape[1] * groups:
        raise ValueError(
            f"this convolution takes {w.shape[1] * groups} channels, but an input of shape "
            f"{x.shape} has {x.shape[-3]}. Channels come before the height and the width."
        )
    b = np.zeros(len(w), np.result_type(x.dtype, w.dtype)) if bias is None else operand(bias)
    if b.shape != w.shape[:1]:
        raise ValueError(f"conv2d needs a bias of shape {w.shape[:1]}, not {b.shape}.")
    if x.ndim == 3:
        return _conv2d(x[None], w, b, windows, groups).reshape(
            (len(w), *[a.steps for a in windows])
        )
    return _conv2d(x, w, b, windows, groups)


def _max_pool_rule(g: Array, x: Array, out: Array, windows: _Windows) -> Array:
    patches = _unfold_forward(plain(x), windows, -np.inf)
    winners = (patches == plain(out)[..., None, :, :]) | np.isnan(patches)
    share = g / winners.sum(-3, dtype=g.dtype)
    return _fold(gated(share[..., None, :, :], winners), windows)


_max_pool2d = primitive(
    "max_pool2d",
    lambda x, windows: _unfold_forward(x, windows, -np.inf).max(-3),
    _max_pool_rule,
    cost=lambda out, windows: out.size * windows[0].kernel * windows[1].kernel * 8 * costs.ELEMENT,
)


def _pool_windows(
    x: Array, kernel: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil: bool
) -> _Windows:
    windows = _windows(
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
) -> Array:
    """The largest value in each window. Ties share the gradient evenly.

    The stride is by default the kernel's size. `ceil_mode` keeps windows that run off the edge.
    """
    x, dtype = real(input, "max_pool2d")
    windows = _pool_windows(x, kernel_size, stride, padding, dilation, bool(ceil_mode))
    return cast(_max_pool2d(x, windows), dtype)


@implements()
def avg_pool2d(
    input: Operand, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0
) -> Array:
    """The mean of each window, in which padding counts as zeros."""
    x, dtype = real(input, "avg_pool2d")
    windows = _pool_windows(x, kernel_size, stride, padding, 1, False)
    return cast(_unfold(x, windows, 0).mean(-3), dtype)
