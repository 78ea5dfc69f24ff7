"""Activation functions as layers."""

from __future__ import annotations

from agrad import Tensor
from agrad.nn import functional
from agrad.nn.layers.base import InPlaceLayer, Layer
from agrad.primitives.operands import Operand


class ReLU(InPlaceLayer):
    """`functional.relu` as a layer."""

    def forward(self, input: Operand) -> Tensor:
        return self._result(input, functional.relu(input))


class LeakyReLU(InPlaceLayer):
    """`functional.leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Operand) -> Tensor:
        return self._result(input, functional.leaky_relu(input, self.negative_slope))


class GELU(Layer):
    """`functional.gelu` as a layer."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Operand) -> Tensor:
        return functional.gelu(input, self.approximate)


class SiLU(InPlaceLayer):
    """`functional.silu` as a layer."""

    def forward(self, input: Operand) -> Tensor:
        return self._result(input, functional.silu(input))


class Softplus(Layer):
    """`functional.softplus` as a layer."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Operand) -> Tensor:
        return functional.softplus(input, self.beta, self.threshold)


class Sigmoid(Layer):
    """`functional.sigmoid` as a layer."""

    def forward(self, input: Operand) -> Tensor:
        return functional.sigmoid(input)


class Tanh(Layer):
    """`functional.tanh` as a layer."""

    def forward(self, input: Operand) -> Tensor:
        return functional.tanh(input)


class Softmax(Layer):
    """`functional.softmax` as a layer."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Operand) -> Tensor:
        return functional.softmax(input, self.dim)


class LogSoftmax(Layer):
    """`functional.log_softmax` as a layer."""

    def __init__(self, dim: int) -> None:
        self.dim = dim

    def forward(self, input: Operand) -> Tensor:
        return functional.log_softmax(input, self.dim)
