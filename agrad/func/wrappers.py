"""What a transform returns: a function with a telling name, async if its own is, that pickles."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Transformed(functools.partial[Any]):
    """The result of `transform(fun, *options)`, which is also how it is pickled.

    It is a `partial` because `inspect` looks through those to see whether a function is async.
    """

    transform: Callable[..., Any]
    fun: Callable[..., Any]
    options: tuple[Any, ...]
    __name__: str

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        _make_findable(self.fun)
        return self.transform, (self.fun, *self.options)


def transformed(
    transform: Callable[..., Any],
    fun: Callable[..., Any],
    options: tuple[Any, ...],
    call: Callable[..., Any],
) -> Transformed:
    """`call` as the result of `transform(fun, *options)`. If `fun` is async, so is this."""

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    name = transform.__name__
    inner = awaited if is_async(fun) and not is_async(call) else call
    result = Transformed(named(inner, name, fun))
    result.transform, result.fun, result.options = transform, fun, options
    return named(result, name, fun)


def _make_findable(fun: Callable[..., Any]) -> None:
    """Pickle finds a function by its name. If a decorator took that, give the way through it."""
    if not isinstance(fun, types.FunctionType):
        return
    found: Any = sys.modules.get(fun.__module__)
    path = fun.__qualname__
    for name in path.split("."):
        found = getattr(found, name, None)
    while isinstance(found, Transformed):
        found, path = found.fun, f"{path}.fun"
    if found is fun:
        fun.__qualname__ = path


def is_async(fun: Callable[..., Any]) -> bool:
    while isinstance(fun, functools.partial | types.MethodType):
        fun = fun.func if isinstance(fun, functools.partial) else fun.__func__
    return inspect.iscoroutinefunction(fun) or inspect.iscoroutinefunction(type(fun).__call__)


def named(made: T, name: str, fun: Callable[..., Any]) -> T:
    """Name a function or a coroutine as in `grad(loss)`, for Python's "never awaited" warning."""
    label = f"{name}({getattr(fun, '__name__', type(fun).__name__)})"
    made.__name__ = made.__qualname__ = label  # type: ignore[attr-defined]
    return made


def check_function(name: str, fun: Any) -> None:
    if not callable(fun):
        raise TypeError(
            f"ag.func.{name} takes a function, not {type(fun).__name__}. To differentiate a "
            "tensor that is already computed, use ag.grad(outputs, inputs)."
        )
