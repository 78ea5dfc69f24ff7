"""Making a function public, and the one that NumPy reaches when it is given a tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from agrad.graph.value import Result, Value
from agrad.primitives.operands import Array, as_tensors

P = ParamSpec("P")
T = TypeVar("T")

# NumPy's functions and ufuncs, to our own.
DISPATCH: dict[Any, Callable[..., Any]] = {}


def implements(*targets: Any) -> Callable[[Callable[P, Array]], Callable[P, Result]]:
    """Make a function public, and the one that NumPy's `targets` reach when given a tensor.

    It always returns a tensor, even for plain arrays. So rules call `np.*` and not this.
    """
    return lambda function: _publish(function, targets)


def implements_many(*targets: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Like `implements`, for a function that may return a list or a tuple of tensors."""
    return lambda function: _publish(function, targets)


def _publish(function: Callable[P, Any], targets: Sequence[Any]) -> Callable[P, Any]:
    @functools.wraps(function)
    def public(*args: P.args, **kwargs: P.kwargs) -> Any:
        result = function(*args, **kwargs)
        return result if isinstance(result, Value) else as_tensors(result)

    for target in targets:
        DISPATCH[target] = public
    return public
