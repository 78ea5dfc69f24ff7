"""Pooling layers, for images of shape (batch, channels, height, width)."""

from __future__ import annotations

from collections.abc import Sequence

from agrad import Tensor
from agrad.nn import functional
from agrad.nn.functional.pooling import check_ties
from agrad.nn.functional.windows import Pair
from agrad.nn.layers.base import Layer
from agrad.primitives.operands import Operand


class MaxPool2d(Layer):
    """The largest value in each window.

    Equal values share the gradient evenly. With `ties="first"` the first gets it all, which is
    PyTorch's rule.
    """

    ties: str = "shared"

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        *,
        ceil_mode: bool = False,
        ties: str = "shared",
    ) -> None:
        check_ties(ties)
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode, self.ties = dilation, ceil_mode, ties

    def forward(self, input: Operand) -> Tensor:
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        return functional.max_pool2d(input, *window, self.ceil_mode, ties=self.ties)


class AvgPool2d(Layer):
    """The mean of each window, in which padding counts as zeros."""

    def __init__(self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    def forward(self, input: Operand) -> Tensor:
        return functional.avg_pool2d(input, self.kernel_size, self.stride, self.padding)


class AdaptiveAvgPool2d(Layer):
    """Means over windows that are chosen to give `output_size`. None keeps an axis as it is."""

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self.output_size = output_size

    def forward(self, input: Operand) -> Tensor:
        return functional.adaptive_avg_pool2d(input, self.output_size)
