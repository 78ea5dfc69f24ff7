"""ndarray's attributes, and its methods that change the shape or the dtype."""

from __future__ import annotations

from typing import Any, Literal, NoReturn, cast

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.node import Shape
from agrad.graph.scalars import as_buffer, of_same_kind
from agrad.graph.value import Tensor, Value
from agrad.ops.shape import creating, reshaping
from agrad.ops.shape.joining import Casting
from agrad.ops.shape.reshaping import Order
from agrad.primitives.following import metadata
from agrad.primitives.operands import Axis


class ShapeMethods(Value):
    """Shapes, axes and dtypes."""

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._array.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._array.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._array.size

    @property
    def view(self) -> NoReturn:
        """Not there. Some of `np.ma`'s functions ask for it, and so does code for PyTorch."""
        raise AttributeError(
            "a tensor has no `view`: use .reshape() or .astype(). If a function of np.ma asked for "
            "it: a tensor cannot carry a mask, so use np.where, or pass t.numpy() for the values."
        )

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._array.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all elements."""
        return self._array.nbytes

    @property
    def device(self) -> Literal["cpu"]:
        """Always "cpu"."""
        return "cpu"

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return reshaping.transpose(self)

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes exchanged."""
        return reshaping.matrix_transpose(self)

    def __len__(self) -> int:
        return len(self._array)

    def astype(
        self,
        dtype: DTypeLike,
        order: Order = "K",
        casting: Casting = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Tensor:
        """Cast to `dtype`. Integers and booleans have no gradient."""
        reshaping.refuse_subok(subok)
        if not copy and self._array.dtype == dtype:
            data = metadata(self)
            if data.astype(dtype, order, copy=False) is data:
                return cast(Tensor, self)
        return of_same_kind(cast(Tensor, creating.cast(self, dtype, order, casting)), self)

    def copy(self, order: Order = "C") -> Tensor:
        """The same values, to be changed on their own. The gradient flows back to this tensor."""
        return of_same_kind(cast(Tensor, creating.duplicate(self, order)), self)

    def reshape(
        self,
        shape: Any,
        /,
        *more: int,
        order: Literal["C", "F", "A"] = "C",
        copy: bool | None = None,
    ) -> Tensor:
        """The same elements in a new shape, given as a tuple or as several integers."""
        return reshaping.reshape(self, (shape, *more) if more else shape, order, copy=copy)

    def ravel(self, order: Order = "C") -> Tensor:
        """The elements along one axis."""
        return reshaping.ravel(self, order)

    def flatten(self, order: Order = "C") -> Tensor:
        """A copy of the elements along one axis."""
        return as_buffer(reshaping.ravel(self, order))  # a shared array is never written

    def squeeze(self, axis: Axis = None) -> Tensor:
        """Remove axes of length 1."""
        return reshaping.squeeze(self, axis)

    def transpose(self, *axes: Any) -> Tensor:
        """Permute the axes, given as a tuple or as several integers, or reverse them."""
        return reshaping.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """Exchange two axes."""
        return reshaping.swapaxes(self, axis1, axis2)
