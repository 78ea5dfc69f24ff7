"""The windows that slide over an image in convolution and pooling."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from agrad.graph import costs
from agrad.primitives.batching import over_leading_axes
from agrad.primitives.op import Op, primitive

Pair: TypeAlias = int | Sequence[int]


def pair(value: Any, name: str, least: int = 1) -> tuple[int, int]:
    items = [value] if type(value) is int else np.atleast_1d(value)
    values = [operator.index(item) for item in items]
    if len(values) not in (1, 2) or min(values) < least:
        raise ValueError(f"{name} must be one or two integers of at least {least}, not {value}.")
    return values[0], values[-1]


class Axis(NamedTuple):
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


class Windows(NamedTuple):
    rows: Axis
    columns: Axis

    @property
    def image(self) -> tuple[int, int]:
        return self.rows.length, self.columns.length

    @property
    def kernel(self) -> tuple[int, int]:
        return self.rows.kernel, self.columns.kernel

    @property
    def steps(self) -> tuple[int, int]:
        return self.rows.steps, self.columns.steps

    @property
    def area(self) -> int:
        """How many places the kernel has."""
        return self.rows.kernel * self.columns.kernel

    @property
    def is_pointwise(self) -> bool:
        """Whether each pixel is a window, so that an image is its own patch."""
        return all(axis.kernel == axis.stride == 1 and not axis.before for axis in self)

    def taps(self) -> Iterator[tuple[Any, Any]]:
        """Indices into the patches, each with the index of the same values in the image."""
        for i, rows, from_rows in self.rows.taps():
            for j, columns, from_columns in self.columns.taps():
                yield (
                    (..., i * self.columns.kernel + j, rows, columns),
                    (..., from_rows, from_columns),
                )


def axis_of(
    shape: tuple[int, ...],
    axis: int,
    kernel: int,
    stride: int,
    padding: int | str,
    dilation: int,
    ceil: bool = False,
) -> Axis:
    """How windows slide along one axis of an input of this shape."""
    length, span = shape[axis], dilation * (kernel - 1) + 1
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(f"padding must be 'same', 'valid' or integers, not {padding!r}.")
    if padding == "same" and stride != 1:
        raise ValueError("padding='same' needs a stride of 1. Give the padding in pixels.")
    total = {"same": span - 1, "valid": 0}[padding] if isinstance(padding, str) else 2 * padding
    steps = (length + total - span + ceil * (stride - 1)) // stride + 1
    if ceil and (steps - 1) * stride >= length + total // 2:  # no window starts beyond the image
        steps -= 1
    if steps < 1:
        raise ValueError(
            f"a window of {span} pixels does not fit in {length + total}, padding included. Use a "
            f"smaller kernel or more padding. The input has shape {shape}, in which the height and "
            "the width come last, or a sequence's length."
        )
    return Axis(length, kernel, stride, dilation, total // 2, steps)


def windows_over(
    shape: tuple[int, ...], kernel: Pair, stride: Pair, padding: Any, dilation: Pair, ceil: bool
) -> Windows:
    if len(shape) not in (3, 4):
        raise ValueError(
            f"images have shape (batch, channels, height, width), or no batch, and not {shape}."
        )
    kernels, strides = pair(kernel, "kernel_size"), pair(stride, "stride")
    paddings = (padding, padding) if isinstance(padding, str) else pair(padding, "padding", 0)
    gaps = pair(dilation, "dilation")
    return Windows(
        *[axis_of(shape, i, kernels[i], strides[i], paddings[i], gaps[i], ceil) for i in (-2, -1)]
    )


def _unfold_forward(x: Any, windows: Windows, fill: float) -> Any:
    """From (..., height, width) to (..., place in the kernel, window's row, window's column)."""
    patches = np.full((*x.shape[:-2], windows.area, *windows.steps), fill, x.dtype)
    for patch, pixels in windows.taps():
        patches[patch] = x[pixels]
    return patches


def _fold_forward(patches: Any, windows: Windows) -> Any:
    """The other way: each pixel gets the sum of its places in all windows."""
    x = np.zeros((*patches.shape[:-3], *windows.image), patches.dtype)
    for patch, pixels in windows.taps():
        x[pixels] += patches[patch]
    return x


def patches_cost(x: Any, windows: Windows) -> float:
    """Nanoseconds to make the patches of these images."""
    images = math.prod(x.shape[:-2])
    return images * windows.area * math.prod(windows.steps) * 2 * costs.ELEMENT


unfold: Op = primitive(
    "unfold",
    _unfold_forward,
    lambda g, windows: fold(g, windows),
    cost=patches_cost,
    batch=over_leading_axes(2),
)
fold: Op = primitive(
    "fold",
    _fold_forward,
    lambda g, windows: unfold(g, windows, 0),
    cost=2,
    batch=over_leading_axes(3),
)
