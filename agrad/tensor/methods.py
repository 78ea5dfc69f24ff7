"""ndarray's attributes and methods."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.node import Shape
from agrad.graph.value import Result, Value
from agrad.ops import complex_numbers, creating, indexing, reductions, shapes
from agrad.ops.operands import Axis


class Methods(Value):
    __slots__ = ()

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def T(self) -> Result:
        return shapes.transpose(self)

    @property
    def real(self) -> Result:
        return complex_numbers.real(self)

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: Any) -> Result:
        return indexing.getitem(self, index)

    def __iter__(self) -> Iterator[Result]:
        return map(self.__getitem__, range(len(self)))

    def astype(self, dtype: DTypeLike) -> Result:
        return creating.astype(self, dtype)

    def copy(self) -> Result:
        return creating.copy(self)

    def reshape(self, *shape: Any) -> Result:
        return shapes.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Result:
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Result:
        return shapes.swapaxes(self, axis1, axis2)

    def sum(
        self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
    ) -> Result:
        return reductions.sum(self, axis, dtype, keepdims=keepdims)

    def mean(self, axis: Axis = None, *, keepdims: bool = False) -> Result:
        return reductions.mean(self, axis, keepdims=keepdims)

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Result:
        return reductions.max(self, axis, keepdims=keepdims)
