"""Convolutions: their arguments, and what is wrong with them."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.nn.functional.correlating import correlate, scatter
from agrad.nn.functional.formulas import cast, widened
from agrad.nn.functional.windows import Axis, Pair, Windows, axis_of, pair, windows_over
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements


def _check_ranks(name: str, x: Array, weight: Array, groups: int, first: str, axes: str) -> None:
    """`first` names the weight's two axes of channels, and `axes` the others."""
    rank = 3 + axes.count(",")
    if weight.ndim != rank or not weight.size or groups < 1 or len(weight) % groups:
        raise ValueError(
            f"{name} needs a weight of shape ({first}, {axes}), where groups divides the first "
            f"axis, and not {weight.shape} with groups={groups}."
        )
    if x.ndim not in (rank - 1, rank):
        raise ValueError(
            f"{name} needs an input of shape (batch, channels, {axes}), or with no batch, and not "
            f"{x.shape}."
        )


def _check_channels(name: str, x: Array, axis: int, channels: int) -> None:
    if x.shape[axis] != channels:
        raise ValueError(
            f"this {name} takes {channels} channels, but an input of shape {x.shape} has "
            f"{x.shape[axis]}. Channels come before the "
            + ("length." if axis == -2 else "height and the width.")
        )


def _operands(
    name: str, x: Array, weight: Array, bias: Operand | None, channels: int
) -> tuple[list[Array], np.dtype[Any]]:
    """A batch, the weight and the bias in one dtype to compute in, and the result's dtype."""
    b = np.zeros(channels, weight.dtype) if bias is None else operand(bias)
    if b.shape != (channels,):
        raise ValueError(f"{name} needs a bias of shape ({channels},), not {b.shape}.")
    dtype = np.result_type(x.dtype, weight.dtype, b.dtype)
    batch = x if x.ndim == 4 else x[None]
    return [cast(array, widened(dtype)) for array in (batch, weight, b)], dtype


def _like(x: Array, out: Array, dtype: np.dtype[Any]) -> Array:
    return cast(out if x.ndim == 4 else out.reshape(out.shape[1:]), dtype)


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
    _check_ranks("conv2d", x, w, groups, "out, in / groups", "height, width")
    windows = windows_over(x.shape, w.shape[2:], stride, padding, dilation, False)
    _check_channels("conv2d", x, -3, w.shape[1] * groups)
    arrays, dtype = _operands("conv2d", x, w, bias, len(w))
    return _like(x, correlate(*arrays, windows, groups), dtype)


@implements()
def conv1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """`conv2d` for sequences of shape (batch, channels, length), and filters with one axis less."""
    x, w = operand(input), operand(weight)
    _check_ranks("conv1d", x, w, groups, "out, in / groups", "length")
    _check_channels("conv1d", x, -2, w.shape[1] * groups)
    along = axis_of(
        x.shape,
        -1,
        w.shape[-1],
        _single(stride, "stride", 1),
        padding if isinstance(padding, str) else _single(padding, "padding", 0),
        _single(dilation, "dilation", 1),
    )
    images = x[..., None, :]
    arrays, dtype = _operands("conv1d", images, w[..., None, :], bias, len(w))
    out = correlate(*arrays, Windows(Axis(1, 1, 1, 1, 0, 1), along), groups)
    return cast(out.reshape((*x.shape[:-2], len(w), along.steps)), dtype)


def _single(value: Pair, name: str, least: int) -> int:
    if np.size(value) != 1 or np.min(value) < least:
        raise ValueError(f"conv1d's {name} must be one integer of at least {least}, not {value}.")
    return pair(value, name, least)[0]


@implements()
def conv_transpose2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Array:
    """The transpose of `conv2d`: each pixel adds its multiple of the filters to a larger image.

    Args:
        input: Of shape (batch, channels, height, width). The batch may be left out.
        weight: Of shape (channels, out channels / groups, kernel height, kernel width).
        bias: One number per out channel.
        stride: Pixels of the output between those of the input.
        padding: Pixels to cut from each side of the output.
        output_padding: Pixels to add at the bottom and the right. Several sizes of image convolve
            to the same size, and this chooses among them.
        groups: Split the channels into so many independent convolutions.
        dilation: Pixels between the kernel's taps.
    """
    name, x, w = "conv_transpose2d", operand(input), operand(weight)
    _check_ranks(name, x, w, groups, "in, out / groups", "height, width")
    _check_channels(name, x, -3, len(w))
    axes = []
    for steps, size, step, pad, extra, gap in zip(
        x.shape[-2:],
        w.shape[2:],
        pair(stride, "stride"),
        pair(padding, "padding", 0),
        pair(output_padding, "output_padding", 0),
        pair(dilation, "dilation"),
        strict=True,
    ):
        if extra >= max(step, gap):
            raise ValueError(
                f"{name} needs an output_padding below the stride or the dilation, not "
                f"{output_padding} with stride={stride} and dilation={dilation}."
            )
        length = (steps - 1) * step + gap * (size - 1) + 1 + extra - 2 * pad
        if min(length, steps) < 1:
            raise ValueError(
                f"{name} with padding={padding} leaves no pixels of an input of shape {x.shape}. "
                "Use less padding or a larger image."
            )
        axes.append(Axis(length, size, step, gap, pad, steps))
    (batch, w, b), dtype = _operands(name, x, w, bias, w.shape[1] * groups)
    out = scatter(batch, w, Windows(*axes), groups)
    return _like(x, out if bias is None else out + b[:, None, None], dtype)
