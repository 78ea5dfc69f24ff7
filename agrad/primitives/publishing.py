"""Making a function public, and the one that NumPy reaches when it is given a tensor."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from agrad.graph.value import Tensor, Value, wrap
from agrad.primitives.operands import Array, as_tensors
from agrad.primitives.subclasses import refuse_own_arithmetic

P = ParamSpec("P")
T = TypeVar("T")

# NumPy's functions and ufuncs, to our own.
DISPATCH: dict[Any, Callable[..., Any]] = {}

_UFUNC_KEYWORDS = frozenset({"out", "where", "casting", "order", "subok", "signature"})


def implements(*targets: Any) -> Callable[[Callable[P, Array]], Callable[P, Tensor]]:
    """Make a function public, and the one that NumPy's `targets` reach when given a tensor.

    It always returns a tensor, even for plain arrays. So rules call `np.*` and not this.
    """
    return lambda function: _annotated_as_tensor(_publish(function, targets))


def implements_many(*targets: Any) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Like `implements`, for a function that may return a list or a tuple of tensors."""
    return lambda function: _publish(function, targets)


def _publish(function: Callable[P, Any], targets: Sequence[Any]) -> Callable[P, Any]:
    shared = _shared_keywords(function, targets)
    is_ufunc = any(isinstance(target, np.ufunc) for target in targets)

    @functools.wraps(function)
    def public(*args: P.args, **kwargs: P.kwargs) -> Any:
        if kwargs and not shared.isdisjoint(kwargs):
            return dispatched(targets[0], args, kwargs)
        if is_ufunc:  # dispatch checks the arguments of other functions
            refuse_own_arithmetic(map(type, args))
        result = function(*args, **kwargs)
        return result if isinstance(result, Value) else as_tensors(result)

    for target in targets:
        DISPATCH[target] = public
    return public


def _annotated_as_tensor(public: Any) -> Any:
    """Have `help` and `get_type_hints` report what `public` returns, and not what it wraps."""
    public.__annotations__ = public.__annotations__ | {"return": Tensor}
    public.__signature__ = inspect.signature(public).replace(return_annotation="Tensor")
    return public


def _shared_keywords(function: Callable[..., Any], targets: Sequence[Any]) -> frozenset[str]:
    """The keywords that dispatch deals with for every function, so that none declares them."""
    if not targets or inspect.getfullargspec(function).varkw:
        return frozenset()
    return _UFUNC_KEYWORDS if isinstance(targets[0], np.ufunc) else frozenset({"out"})


def needs_dispatch(name: str, options: dict[str, Any]) -> bool:
    """Whether a ufunc was given keywords other than `dtype`, the one that ours take themselves."""
    if unknown := options.keys() - _UFUNC_KEYWORDS - {"dtype"}:
        raise TypeError(f"`{name}` does not support the keywords {sorted(unknown)}.")
    return not _UFUNC_KEYWORDS.isdisjoint(options)


def dispatched(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call NumPy's `target` as NumPy does when it sees a tensor, whether or not there is one."""
    tensor: Any = wrap(np.empty(0))
    if not isinstance(target, np.ufunc):
        return tensor.__array_function__(target, (type(tensor),), tuple(args), kwargs)
    settings = dict(kwargs)
    if (out := settings.pop("out", None)) is not None:
        settings["out"] = out if isinstance(out, tuple) else (out,)
    result = tensor.__array_ufunc__(target, "__call__", *args, **settings)
    return result if out is not None else as_tensors(result)
