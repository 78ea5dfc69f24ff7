"""Leaving the world of tensors: on purpose, or with an error if a gradient would be lost."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from agrad.errors import NotDifferentiableError
from agrad.graph.value import Result, Value, is_recorded, wrap


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.setflags(write=False)
    return view


class Conversion(Value):
    """To arrays, numbers and text."""

    __slots__ = ()

    def numpy(self) -> NDArray[Any]:
        """The values, as a read-only array. Nothing is copied, and they never change."""
        return read_only(self._data)

    def item(self, *index: Any) -> Any:
        """The value of a tensor of one element, as a Python number."""
        return self._data.item(*index)

    def tolist(self) -> Any:
        """The values, as nested lists."""
        return self._data.tolist()

    def detach(self) -> Result:
        """A tensor with the same values and no graph. Writing to either leaves the other alone."""
        return wrap(self._data)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        self._refuse_if_recorded("a plain array")
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __float__(self) -> float:
        self._refuse_if_recorded("a float")
        return float(self._data)

    def __complex__(self) -> complex:
        self._refuse_if_recorded("a complex number")
        return complex(self._data)

    def __int__(self) -> int:
        return int(self._data)

    def __index__(self) -> int:
        return self._data.__index__()

    def __bool__(self) -> bool:
        return bool(self._data)

    def __format__(self, spec: str) -> str:
        return format(self._data, spec)

    def __str__(self) -> str:
        return str(self._data)

    def __repr__(self) -> str:
        return f"tensor({self._data})"

    def _refuse_if_recorded(self, target: str) -> None:
        if is_recorded(self):
            raise NotDifferentiableError(
                f"turning this tensor into {target} would drop its gradient. To keep it, use np.* "
                "functions, ag.tensor([a, b]) to join tensors, and a tensor as the buffer to write "
                "into. To drop it on purpose, use .item(), .numpy() or .detach()."
            )
