"""ndarray's methods that pick, find, order and replace elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Literal, cast

import numpy as np

from agrad.graph.value import Tensor, Value
from agrad.ops.indexing import sorting, subscripts
from agrad.primitives.operands import NUMBERS, Operand
from agrad.tensors.dispatch import call
from agrad.tensors.outputs import into_tensor

Mode = Literal["raise", "wrap", "clip"]


class ElementMethods(Value):
    """Indexing, searching and sorting. Indices come back as plain arrays."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Tensor:
        result: Tensor = subscripts.getitem(self, index)
        return result

    def __iter__(self) -> Iterator[Tensor]:
        if not self._array.ndim:
            raise TypeError("a 0-d tensor has no axis to iterate over. Use .item() for its value.")
        return map(self.__getitem__, range(len(self._array)))

    @property
    def flat(self) -> Flat:
        """The elements in C order, to iterate over, index or assign to."""
        return Flat(self)

    @flat.setter
    def flat(self, values: Operand) -> None:
        Flat(self)[:] = values

    def take(
        self, indices: Operand, axis: int | None = None, out: Any = None, mode: Mode = "raise"
    ) -> Tensor:
        """Pick elements along an axis."""
        return call(np.take, self, indices, axis, out=out, mode=mode)

    def compress(self, condition: Operand, axis: int | None = None, out: Any = None) -> Tensor:
        """Keep the slices along an axis where a condition holds."""
        return call(np.compress, condition, self, axis, out=out)

    def choose(self, choices: Iterable[Operand], out: Any = None, mode: Mode = "raise") -> Tensor:
        """Take each element from the choice that this tensor names."""
        return call(np.choose, self, choices, out=out, mode=mode)

    def repeat(self, repeats: Operand, axis: int | None = None) -> Tensor:
        """Repeat each element."""
        return call(np.repeat, self, repeats, axis)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """A diagonal, as the last axis."""
        return call(np.diagonal, self, offset, axis1, axis2)

    def fill(self, value: Operand) -> None:
        """Set every element to one value."""
        single = value if type(value) in NUMBERS else call(np.reshape, value, ())
        call(np.copyto, self, single, "unsafe")

    def put(self, indices: Operand, values: Operand, mode: Mode = "raise") -> None:
        """Set the elements at these flat indices."""
        call(np.put, self, indices, values, mode)

    def sort(
        self,
        axis: int = -1,
        kind: str | None = None,
        *,
        stable: bool | None = None,
        descending: bool | None = None,
    ) -> None:
        """Sort in place."""
        into_tensor(
            self, lambda: sorting.sort(self, axis, kind, stable=stable, descending=descending)
        )

    def partition(self, kth: Operand, axis: int = -1) -> None:
        """Partition in place."""
        into_tensor(self, lambda: call(np.partition, self, kth, axis))

    def argsort(
        self,
        axis: int | None = -1,
        kind: str | None = None,
        *,
        stable: bool | None = None,
        descending: bool | None = None,
    ) -> Any:
        """The indices that would sort the tensor."""
        return call(np.argsort, self, axis, kind, stable=stable, descending=descending)

    def argpartition(self, kth: Operand, axis: int | None = -1) -> Any:
        """The indices that would partition the tensor."""
        return call(np.argpartition, self, kth, axis)

    def argmax(self, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
        """The index of the first largest element."""
        return call(np.argmax, self, axis, out=out, keepdims=keepdims)

    def argmin(self, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
        """The index of the first smallest element."""
        return call(np.argmin, self, axis, out=out, keepdims=keepdims)

    def nonzero(self) -> tuple[Any, ...]:
        """The indices of the elements that are not zero."""
        return np.nonzero(cast(Tensor, self))

    def searchsorted(
        self, v: Operand, side: Literal["left", "right"] = "left", sorter: Operand | None = None
    ) -> Any:
        """Where values would go in this sorted tensor."""
        return call(np.searchsorted, self, v, side, sorter)


class Flat:
    """What `t.flat` gives."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __len__(self) -> int:
        return int(self._tensor.size)

    def __iter__(self) -> Iterator[Tensor]:
        # Each is read in its turn, since the loop may write to those that follow.
        return map(self._tensor.__getitem__, np.ndindex(self._tensor.shape))

    def __getitem__(self, index: Any) -> Tensor:
        result: Tensor = self._tensor.flatten()[index]
        return result

    def __setitem__(self, index: Any, values: Operand) -> None:
        self._tensor.put(np.arange(len(self))[subscripts.as_key(index)], values)
