"""Layers, with PyTorch's arguments, weight layouts and initial distributions."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad import Tensor
from agrad.engine.settings import check_count
from agrad.nn import functional
from agrad.nn.functional.dropouts import check_probability
from agrad.nn.functional.windows import Pair, pair
from agrad.nn.module import Module, Parameter
from agrad.nn.random import generator
from agrad.primitives.operands import Operand, operand


def _parameter(values: Any, dtype: DTypeLike | None) -> Parameter:
    return Parameter(Tensor(values, np.float32 if dtype is None else dtype, copy=False))


def _uniform(shape: tuple[int, ...], fan_in: int, dtype: DTypeLike | None) -> Parameter:
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    return _parameter(generator().uniform(-bound, bound, shape), dtype)


class _Layer(Module):
    def extra_repr(self) -> str:
        names = inspect.signature(type(self).__init__).parameters
        settings = {name: vars(self)[name] for name in names if name in vars(self)}
        if "bias" in settings:
            settings["bias"] = settings["bias"] is not None
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())


class Linear(_Layer):
    """`input @ weight.T + bias`, with a weight of shape (out_features, in_features)."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_count("in_features", in_features)
        check_count("out_features", out_features)
        self.in_features, self.out_features = in_features, out_features
        self.weight = _uniform((out_features, in_features), in_features, dtype)
        self.bias = _uniform((out_features,), in_features, dtype) if bias else None

    def forward(self, input: Operand) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class Embedding(_Layer):
    """A table of vectors, looked up by index. The row `padding_idx` starts at zero and stays."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_count("num_embeddings", num_embeddings)
        check_count("embedding_dim", embedding_dim)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        table = generator().standard_normal((num_embeddings, embedding_dim), np.float32)
        if padding_idx is not None:
            table[padding_idx] = 0
        self.weight = _parameter(table, dtype)

    def forward(self, input: Operand) -> Tensor:
        return functional.embedding(input, self.weight, self.padding_idx)


class LayerNorm(_Layer):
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
        self.weight = _parameter(ones, dtype) if elementwise_affine else None
        self.bias = _parameter(ones * 0, dtype) if elementwise_affine and bias else None

    def forward(self, input: Operand) -> Tensor:
        return functional.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class Dropout(_Layer):
    """In training, zeroes each element with probability `p` and scales up the rest."""

    def __init__(self, p: float = 0.5) -> None:
        check_probability(p)
        self.p = p

    def forward(self, input: Operand) -> Tensor:
        return functional.dropout(input, self.p, self.training)


class Conv2d(_Layer):
    """A convolution over (batch, channels, height, width), padded with zeros."""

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
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        check_count("in_channels", in_channels)
        check_count("out_channels", out_channels)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide in_channels={in_channels} and "
                f"out_channels={out_channels}."
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = pair(kernel_size, "kernel_size")
        self.stride, self.padding, self.dilation = stride, padding, dilation
        inputs = (in_channels // groups, *self.kernel_size)
        self.weight = _uniform((out_channels, *inputs), math.prod(inputs), dtype)
        self.bias = _uniform((out_channels,), math.prod(inputs), dtype) if bias else None

    def forward(self, input: Operand) -> Tensor:
        return functional.conv2d(
            input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )


class MaxPool2d(_Layer):
    """The largest value in each window. Ties share the gradient evenly."""

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, input: Operand) -> Tensor:
        return functional.max_pool2d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class AvgPool2d(_Layer):
    """The mean of each window, in which padding counts as zeros."""

    def __init__(self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    def forward(self, input: Operand) -> Tensor:
        return functional.avg_pool2d(input, self.kernel_size, self.stride, self.padding)


class Flatten(_Layer):
    """Merges the axes from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Operand) -> Tensor:
        x: Tensor = input if isinstance(input, Tensor) else Tensor(operand(input))
        start, end = np.lib.array_utils.normalize_axis_tuple(
            (self.start_dim, self.end_dim), x.ndim, allow_duplicate=True
        )
        merged = math.prod(x.shape[start : end + 1])
        return x.reshape((*x.shape[:start], merged, *x.shape[end + 1 :]))


class Identity(_Layer):
    """Returns its input: a stand-in for a layer that was taken out."""

    def forward(self, input: Any) -> Any:
        return input


class ReLU(_Layer):
    """`functional.relu` as a layer."""

    def forward(self, input: Operand) -> Tensor:
        return functional.relu(input)


class GELU(_Layer):
    """`functional.gelu` as a layer."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Operand) -> Tensor:
        return functional.gelu(input, self.approximate)


class SiLU(_Layer):
    """`functional.silu` as a layer."""

    def forward(self, input: Operand) -> Tensor:
        return functional.silu(input)


class Sigmoid(_Layer):
    """`functional.sigmoid` as a layer."""

    def forward(self, input: Operand) -> Tensor:
        return functional.sigmoid(input)


class Tanh(_Layer):
    """`functional.tanh` as a layer."""

    def forward(self, input: Operand) -> Tensor:
        return functional.tanh(input)


class Softmax(_Layer):
    """`functional.softmax` as a layer."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Operand) -> Tensor:
        return functional.softmax(input, self.dim)


class LogSoftmax(_Layer):
    """`functional.log_softmax` as a layer."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Operand) -> Tensor:
        return functional.log_softmax(input, self.dim)
