"""Linear maps, tables of vectors, dropout, and the layers that only pass values on."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad import Tensor
from agrad.engine.settings import check_count
from agrad.nn import functional
from agrad.nn.functional.dropouts import check_probability
from agrad.nn.layers.base import InPlaceLayer, Layer, parameter, uniform
from agrad.nn.random import generator
from agrad.primitives.operands import Operand, operand


class Linear(Layer):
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
        self.weight = uniform((out_features, in_features), in_features, dtype)
        self.bias = uniform((out_features,), in_features, dtype) if bias else None

    def forward(self, input: Operand) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class Embedding(Layer):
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
        self.weight = parameter(table, dtype)

    def forward(self, input: Operand) -> Tensor:
        return functional.embedding(input, self.weight, self.padding_idx)


class Dropout(InPlaceLayer):
    """In training, zeroes each element with probability `p` and scales up the rest."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_probability(p)
        self.p, self.inplace = p, inplace

    def forward(self, input: Operand) -> Tensor:
        output = functional.dropout(input, self.p, self.training)
        return self._result(input, output) if self.training else output


class Flatten(Layer):
    """Merges the axes from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Operand) -> Tensor:
        x: Tensor = input if isinstance(input, Tensor) else Tensor(operand(input))
        start, end = np.lib.array_utils.normalize_axis_tuple(
            (self.start_dim, self.end_dim), x.ndim, allow_duplicate=True
        )
        if start > end:
            raise ValueError(
                f"Flatten needs start_dim={self.start_dim} to come no later than "
                f"end_dim={self.end_dim}, in an input of shape {x.shape}."
            )
        merged = math.prod(x.shape[start : end + 1])
        return x.reshape((*x.shape[:start], merged, *x.shape[end + 1 :]))


class Identity(Layer):
    """Returns its input: a stand-in for a layer that was taken out."""

    def forward(self, input: Any) -> Any:
        return input
