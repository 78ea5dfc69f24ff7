"""The types of what the transforms take and return, for type checkers and editors.

They describe the usual case, in which arrays give arrays. A function that closes over a tensor
that requires grad gives tensors for arrays too, which no signature can show.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Protocol, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from agrad.tensors.core import Tensor

T = TypeVar("T")
Like = TypeVar("Like", Tensor, NDArray[Any])

Numeric: TypeAlias = Tensor | NDArray[Any] | np.generic | complex
# What is neither a tensor nor an array. To say `object` would make `NDArray[Any]` ambiguous.
Other: TypeAlias = Mapping[Any, Any] | list[Any] | tuple[Any, ...] | np.generic | complex
PlainFunction: TypeAlias = Callable[..., Numeric]
AsyncFunction: TypeAlias = Callable[..., Awaitable[Numeric]]
AnyFunction: TypeAlias = Callable[..., Any]
Later: TypeAlias = Coroutine[Any, Any, T]


class OnArrays(Protocol):
    """A transformed function: it gives a tensor for a tensor, and an array for an array."""

    @overload
    def __call__(self, x: Like, /, *args: Any, **kwargs: Any) -> Like: ...
    @overload
    def __call__(self, x: Other, /, *args: Any, **kwargs: Any) -> Any: ...


class AsyncOnArrays(Protocol):
    """The same as `OnArrays`, awaited."""

    @overload
    def __call__(self, x: Like, /, *args: Any, **kwargs: Any) -> Later[Like]: ...
    @overload
    def __call__(self, x: Other, /, *args: Any, **kwargs: Any) -> Later[Any]: ...


class ValueAndGradient(Protocol):
    """Gives a function's value, and a gradient as `OnArrays` does."""

    @overload
    def __call__(self, x: Tensor, /, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        self, x: NDArray[Any], /, *args: Any, **kwargs: Any
    ) -> tuple[np.floating[Any], NDArray[Any]]: ...
    @overload
    def __call__(self, x: Other, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]: ...
