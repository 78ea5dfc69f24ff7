"""ndarray's attributes, and its methods that change the shape or the dtype."""

from __future__ import annotations

from typing import Any, Literal, cast

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.node import Shape
from agrad.graph.scalars import as_buffer, of_same_kind
from agrad.graph.value import Result, Value
from agrad.ops import creating, shapes
from agrad.ops.joining import Casting
from agrad.ops.operands import Axis
from agrad.ops.shapes import Order


class ShapeMethods(Value):
    """Shapes, axes and dtypes."""

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._data.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._data.size

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._data.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all elements."""
        return self._data.nbytes

    @property
    def device(self) -> Literal["cpu"]:
        """Always "cpu"."""
        return "cpu"

    @property
    def T(self) -> Result:
        """The tensor with its axes reversed."""
        return shapes.transpose(self)

    @property
    def mT(self) -> Result:
        """The tensor with its last two axes exchanged."""
        return shapes.matrix_transpose(self)

    def __len__(self) -> int:
        return len(self._data)

    def astype(
        self,
        dtype: DTypeLike,
        order: Order = "K",
        casting: Casting = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Result:
        """Cast to `dtype`. Integers and booleans have no gradient."""
        shapes.refuse_subok(subok)
        data = self._data
        if not copy and data.dtype == dtype and data.astype(dtype, order, copy=False) is data:
            return cast("Result", self)
        return of_same_kind(cast("Result", creating.cast(self, dtype, order, casting)), self)

    def copy(self, order: Order = "C") -> Result:
        """The same values, to be changed on their own. The gradient flows back to this tensor."""
        return of_same_kind(cast("Result", creating.duplicate(self, order)), self)

    def reshape(
        self,
        shape: Any,
        /,
        *more: int,
        order: Literal["C", "F", "A"] = "C",
        copy: bool | None = None,
    ) -> Result:
        """The same elements in a new shape, given as a tuple or as several integers."""
        return shapes.reshape(self, (shape, *more) if more else shape, order, copy=copy)

    def ravel(self, order: Order = "C") -> Result:
        """The elements along one axis."""
        return shapes.ravel(self, order)

    def flatten(self, order: Order = "C") -> Result:
        """A copy of the elements along one axis."""
        return as_buffer(shapes.ravel(self, order))  # no array is ever written, so none is copied

    def squeeze(self, axis: Axis = None) -> Result:
        """Remove axes of length 1."""
        return shapes.squeeze(self, axis)

    def transpose(self, *axes: Any) -> Result:
        """Permute the axes, given as a tuple or as several integers, or reverse them."""
        return shapes.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Result:
        """Exchange two axes."""
        return shapes.swapaxes(self, axis1, axis2)
