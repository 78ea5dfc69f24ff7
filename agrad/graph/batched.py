"""What a tensor holds under `vmap`, in place of an array: one array for each example."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

# NumPy's functions that look at shapes and dtypes alone, so that no interpreter needs to see them.
NO_VALUES: frozenset[Any] = frozenset(
    {
        *(np.shape, np.ndim, np.size, np.isrealobj, np.iscomplexobj),
        *(np.result_type, np.can_cast, np.common_type, np.einsum_path),
        *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
    }
)


class BatchingError(TypeError):
    """Code asked for the one value of a tensor that has a value for each example."""


class Batched:
    """Has the shape and dtype of one example. It is no array, so that any other use of it raises.

    Attributes:
        stack: All the examples, along a first axis. Under an outer `vmap` it is `Batched` again.
        level: The call of `vmap` whose examples these are.
    """

    __slots__ = ("__weakref__", "dtype", "level", "ndim", "shape", "stack")

    def __init__(self, stack: Any, level: object) -> None:
        self.stack = stack
        self.level = level
        self.shape: tuple[int, ...] = stack.shape[1:]
        self.ndim = len(self.shape)
        self.dtype: np.dtype[Any] = stack.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        return self.first_example().strides

    @property
    def flags(self) -> Any:
        return self.first_example().flags

    @property
    def base(self) -> Any:
        """What owns the memory, so that views of one value have the same `base`."""
        base = self.stack.base
        return self.stack if base is None else base

    def all_examples(self) -> NDArray[Any]:
        """The true array behind every level, for messages and diagnostics."""
        stack = self.stack
        while type(stack) is Batched:
            stack = stack.stack
        return np.asarray(stack)

    def first_example(self) -> NDArray[Any]:
        """A true array to ask about shapes and strides, which all the examples share."""
        stack = self.all_examples()
        if not stack.size:
            return np.empty(self.shape, self.dtype)
        example: NDArray[Any] = stack[(0,) * (stack.ndim - self.ndim) + (...,)]
        return example

    def __len__(self) -> int:
        return len(self.first_example())

    def __repr__(self) -> str:
        return f"<for each example: {self.all_examples()}>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __array_function__(
        self, func: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if func is np.array2string:
            return repr(self)
        if func not in NO_VALUES:
            self._refuse()
        return func(*[x.first_example() if type(x) is Batched else x for x in args], **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise BatchingError(
            "this tensor was computed inside ag.func.vmap, where it has a value for each example, "
            "and is used outside it. Return it from the mapped function instead of storing it, "
            "and start threads there with ag.to_thread."
        )

    __array__ = __array_ufunc__ = __getitem__ = __bool__ = __reduce__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
    __int__ = __index__ = __float__ = __complex__ = _refuse
    __hash__ = object.__hash__


def one_example(x: Any) -> Any:
    """`x`, or a list or tuple, with true arrays in place of batched ones. Not for their values."""
    if type(x) in (list, tuple):
        return type(x)(map(one_example, x))
    return x.first_example() if type(x) is Batched else x
