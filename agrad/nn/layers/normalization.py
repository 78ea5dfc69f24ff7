"""Layers that normalise over features, over groups of channels or over the batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from agrad import Tensor
from agrad.forks import GRAPH_LOCK
from agrad.nn import functional
from agrad.nn.functional.normalizing import counted_batch_norm
from agrad.nn.layers.base import Layer, parameter
from agrad.primitives.operands import Operand, operand


class LayerNorm(Layer):
    """Normalises over the last axes, which have `normalized_shape`, then scales and shifts."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        ones = np.ones(normalized_shape)
        self.normalized_shape, self.eps = ones.shape, eps
        self.elementwise_affine = elementwise_affine
        self.weight = parameter(ones, dtype) if elementwise_affine else None
        self.bias = parameter(ones * 0, dtype) if elementwise_affine and bias else None

    def forward(self, input: Operand) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Layer):
    """Divides by the root mean square over the last axes, then scales.

    By default, `eps` is the precision of the dtype.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        ones = np.ones(normalized_shape)
        self.normalized_shape, self.eps = ones.shape, eps
        self.elementwise_affine = elementwise_affine
        self.weight = parameter(ones, dtype) if elementwise_affine else None

    def forward(self, input: Operand) -> Tensor:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Layer):
    """Normalises each example of (batch, channels, ...) over each group of its channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._check_positive(num_groups=num_groups, num_channels=num_channels)
        if num_channels % num_groups:
            raise ValueError(
                f"GroupNorm needs num_groups={num_groups} to divide num_channels={num_channels}."
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.weight = parameter(np.ones(num_channels), dtype) if affine else None
        self.bias = parameter(np.zeros(num_channels), dtype) if affine and bias else None

    def forward(self, input: Operand) -> Tensor:
        x = operand(input)
        if x.shape[1:2] != (self.num_channels,):
            raise self._wrong_shape("an input", f"(batch, {self.num_channels}, ...)", x)
        return functional.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(Layer):
    _shapes: ClassVar[dict[int, str]]  # by the number of axes: how an error describes the input
    _optional_buffers = ("num_batches_tracked",)  # early checkpoints lack it, and PyTorch agrees
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._check_positive(num_features=num_features)
        if momentum is not None and not 0 <= momentum <= 1:
            raise ValueError(
                f"{type(self).__name__} needs a momentum between 0 and 1, or None, not {momentum}."
            )
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        zeros = np.zeros(num_features, np.float32 if dtype is None else dtype)
        self.weight = parameter(zeros + 1, dtype) if affine else None
        self.bias = parameter(zeros.copy(), dtype) if affine and bias else None
        first = {
            "running_mean": zeros,
            "running_var": zeros + 1,
            "num_batches_tracked": np.int64(0),
        }
        for name, value in first.items():
            self.register_buffer(name, value if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget every batch so far."""
        buffers = (self.running_mean, self.running_var, self.num_batches_tracked)
        with GRAPH_LOCK:
            for buffer, value in zip(buffers, (0, 1, 0), strict=True):
                if buffer is not None:
                    buffer.assign(value)

    def forward(self, input: Operand) -> Tensor:
        x, training = operand(input), self.training
        if x.ndim not in self._shapes or x.shape[1] != self.num_features:
            needed = " or ".join(self._shapes.values()).format(self.num_features)
            raise self._wrong_shape("an input", needed, x, "The channels are on axis 1.")
        mean, var, count = self.running_mean, self.running_var, self.num_batches_tracked
        if training and not self.track_running_stats:
            mean = var = count = None
        by_batch = training or mean is None
        output: Tensor = counted_batch_norm(
            x, mean, var, count, self.weight, self.bias, by_batch, self.momentum, self.eps
        )
        return output


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for an input of shape (batch, channels) or (batch, channels, length)."""

    _shapes: ClassVar[dict[int, str]] = {2: "(batch, {0})", 3: "(batch, {0}, length)"}


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (batch, channels, height, width), then scales and shifts.

    In training it uses the batch's statistics, and moves the running ones towards them by
    `momentum`; None averages all batches evenly. Tasks and threads that share the layer lose no
    such update. After `eval()` it uses the running statistics.
    """

    _shapes: ClassVar[dict[int, str]] = {4: "(batch, {0}, height, width)"}
