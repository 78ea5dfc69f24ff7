"""Convolution layers. Channels come before the axes that the kernel slides along."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from agrad import Tensor
from agrad.engine.settings import check_count
from agrad.nn import functional
from agrad.nn.functional.windows import Pair, pair
from agrad.nn.layers.base import Layer, uniform
from agrad.nn.parameter import Parameter
from agrad.primitives.operands import Array, Operand, operand

# PyTorch's name for each way to pad, and NumPy's.
_PADDING_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


class _Sliding(Layer):
    """What convolutions and their transposes share."""

    _axes: ClassVar[tuple[str, ...]]  # along which the kernel slides
    weight: Parameter

    def _keep_sizes(self, inputs: int, outputs: int, kernel_size: Pair, groups: int) -> None:
        check_count("in_channels", inputs)
        check_count("out_channels", outputs)
        if groups < 1 or inputs % groups or outputs % groups:
            raise ValueError(
                f"groups={groups} must divide in_channels={inputs} and out_channels={outputs} "
                f"of {type(self).__name__}."
            )
        self.in_channels, self.out_channels, self.groups = inputs, outputs, groups
        self.kernel_size = self._per_axis(kernel_size, "kernel_size")

    def _per_axis(self, value: Pair, name: str, least: int = 1) -> tuple[int, ...]:
        if np.size(value) > len(self._axes):
            raise ValueError(
                f"{type(self).__name__} needs {name} to be one integer, or one for each of "
                f"({', '.join(self._axes)}), not {value}."
            )
        return pair(value, name, least)[: len(self._axes)]

    def _checked(self, input: Operand, channels: int) -> Array:
        x, count = operand(input), len(self._axes)
        if x.ndim - count not in (1, 2) or x.shape[-count - 1] != channels:
            needed = f"(batch, {channels}, {', '.join(self._axes)})"
            last = " and the ".join(self._axes) + (" come" if count > 1 else " comes")
            raise self._wrong_shape("an input", needed, x, f"The {last} last.")
        return x


class _Conv(_Sliding):
    padding_mode: str = "zeros"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        if padding_mode not in _PADDING_MODES:
            raise ValueError(
                f"{type(self).__name__} needs padding_mode to be one of {list(_PADDING_MODES)}, "
                f"not {padding_mode!r}."
            )
        self._keep_sizes(in_channels, out_channels, kernel_size, groups)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.padding_mode = padding_mode
        inputs = (in_channels // groups, *self.kernel_size)
        self.weight = uniform((out_channels, *inputs), math.prod(inputs), dtype)
        self.bias = uniform((out_channels,), math.prod(inputs), dtype) if bias else None

    def _convolved(self, function: Callable[..., Tensor], input: Operand) -> Tensor:
        x, padding = self._checked(input, self.weight.shape[1] * self.groups), self.padding
        if self.padding_mode != "zeros" and (widths := self._widths()):
            mode: Any = _PADDING_MODES[self.padding_mode]
            x, padding = np.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, mode), 0
        return function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def _widths(self) -> list[tuple[int, int]]:
        """The padding before and after each axis. Empty, where the functional is to judge it."""
        if not isinstance(self.padding, str):
            return [(width, width) for width in self._per_axis(self.padding, "padding", 0)]
        if self.padding != "same" or max(self._per_axis(self.stride, "stride")) > 1:
            return []
        gaps = self._per_axis(self.dilation, "dilation")
        totals = [gap * (size - 1) for gap, size in zip(gaps, self.kernel_size, strict=True)]
        return [(total // 2, total - total // 2) for total in totals]


class Conv1d(_Conv):
    """A convolution over (batch, channels, length). Its arguments are those of `Conv2d`."""

    _axes = ("length",)

    def forward(self, input: Operand) -> Tensor:
        return self._convolved(functional.conv1d, input)


class Conv2d(_Conv):
    """A convolution over (batch, channels, height, width).

    `padding` is in pixels, "same" or "valid". `padding_mode` is "zeros", "reflect", "replicate" or
    "circular".
    """

    _axes = ("height", "width")

    def forward(self, input: Operand) -> Tensor:
        return self._convolved(functional.conv2d, input)


class ConvTranspose2d(_Sliding):
    """The transpose of `Conv2d`, whose stride enlarges an image.

    Its weight has shape (in_channels, out_channels / groups, height, width).
    """

    _axes = ("height", "width")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        output_padding: Pair = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Pair = 1,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._keep_sizes(in_channels, out_channels, kernel_size, groups)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding
        outputs = (out_channels // groups, *self.kernel_size)
        self.weight = uniform((in_channels, *outputs), math.prod(outputs), dtype)
        self.bias = uniform((out_channels,), math.prod(outputs), dtype) if bias else None

    def forward(self, input: Operand, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` picks among the sizes that the stride allows, as `output_padding` does."""
        x = self._checked(input, len(self.weight))
        extra = self.output_padding if output_size is None else self._padding_for(x, output_size)
        return functional.conv_transpose2d(
            x, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )

    def _padding_for(self, x: Array, output_size: Sequence[int]) -> list[int]:
        stride = np.array(pair(self.stride, "stride"))
        span = np.multiply(pair(self.dilation, "dilation"), np.subtract(self.kernel_size, 1)) + 1
        padding = np.array(pair(self.padding, "padding", 0))
        least = np.subtract(x.shape[-2:], 1) * stride + span - 2 * padding
        extra = np.subtract(output_size[-2:], least)
        if len(output_size) not in (2, x.ndim) or np.any((extra < 0) | (extra >= stride)):
            raise ValueError(
                f"{type(self).__name__} gives an input of shape {x.shape} a height and a width "
                f"from {least.tolist()} to {(least + stride - 1).tolist()}, not {output_size}."
            )
        return [int(width) for width in extra]
