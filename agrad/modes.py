"""Grad mode, and the other switches that belong to a task rather than to the process."""

from __future__ import annotations

import functools
import inspect
import random
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

import numpy as np

if TYPE_CHECKING:
    from agrad.engine.instruments import Instrument
    from agrad.graph.interpreter import Interpreter
    from agrad.graph.kernels import Runner

F = TypeVar("F", bound=Callable[..., Any])


class Mode:
    """All the switches in one immutable value, so that an op reads one context variable."""

    __slots__ = (
        "enabled", "instruments", "interpreter", "outer", "runner", "scope", "shuffle", "unwatched",
    )  # fmt: skip

    def __init__(
        self,
        enabled: bool = True,
        interpreter: Interpreter | None = None,
        runner: Runner | None = None,
        instruments: tuple[Instrument, ...] = (),
        shuffle: random.Random | None = None,
    ) -> None:
        self.enabled = enabled  # grad mode
        self.interpreter = interpreter  # the innermost one; see Note [Interpreters]
        self.runner = runner  # set inside `compute`
        self.instruments = instruments  # profiles and debuggers
        self.shuffle = shuffle
        # Nobody needs to see the ops, so they may take their fast paths.
        self.unwatched = interpreter is None and runner is None and not instruments
        self.scope: Scope | None = None  # the `with` block that set this mode...
        self.outer: Mode | None = None  # ...and the mode that it replaced

    def with_grad(self, enabled: bool) -> Mode:
        return Mode(enabled, self.interpreter, self.runner, self.instruments, self.shuffle)

    def replace(self, **changes: Any) -> Mode:
        """A mode with these arguments of `Mode` changed."""
        return Mode(**{name: getattr(self, name) for name in _SWITCHES} | changes)


_SWITCHES = ("enabled", "interpreter", "runner", "instruments", "shuffle")
DEFAULT = Mode()
MODE: ContextVar[Mode] = ContextVar("agrad.mode", default=DEFAULT)
# The `functional_call`s that are under way, outermost first. See nn/redirection.py.
CALLS: ContextVar[tuple[Any, ...]] = ContextVar("agrad.nn.calls", default=())

# agrad's own arithmetic runs in copies of this context. Rules meet 0 * inf on purpose, and a
# caller's np.errstate must not make a gradient depend on where it was computed.
QUIET = Context()
QUIET.run(np.seterr, all="ignore")


class Scope:
    """A `with` block that changes the mode.

    What it must restore lives in the mode and not in the instance, so one instance may be
    entered recursively and from many tasks.
    """

    def _changed(self, mode: Mode) -> Mode:
        raise NotImplementedError

    def _push(self) -> None:
        outer = MODE.get()
        mode = self._changed(outer)
        mode.scope, mode.outer = self, outer
        MODE.set(mode)

    def _pop(self) -> Mode | None:
        # A suspended generator can leave its block late, or in another task's context.
        mode = MODE.get()
        while mode.outer is not None:
            if mode.scope is self:
                MODE.set(mode.outer)
                return mode
            mode = mode.outer
        return None


class Block(Scope):
    """A `with` block that sets some of the switches: `with Block(interpreter=None):`."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes

    def _changed(self, mode: Mode) -> Mode:
        return mode.replace(**self._changes)

    def __enter__(self) -> None:
        self._push()

    def __exit__(self, *exception: object) -> None:
        self._pop()


class Underneath(Block):
    """A `Block` whose end leaves open the blocks that were entered inside it and not left."""

    def __exit__(self, *exception: object) -> None:
        still_open, mode = [], MODE.get()
        while mode.outer is not None and mode.scope is not None and mode.scope is not self:
            still_open.append(mode.scope)
            mode = mode.outer
        if self._pop() is not None:
            for scope in reversed(still_open):
                scope._push()


class GradMode(Scope):
    """What `no_grad()` and `enable_grad()` return: a context manager and a decorator."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def _changed(self, mode: Mode) -> Mode:
        return mode.with_grad(self._enabled)

    def __enter__(self) -> None:
        self._push()

    def __exit__(self, kind: object, *exception: object) -> None:
        left = self._pop()
        if kind is GeneratorExit and left is not None and left.outer is not None:
            # Another task closes an abandoned async generator, whose consumer still has this mode.
            left.enabled = left.outer.enabled

    def __call__(self, function: F) -> F:
        wrap: Callable[[Any], Callable[..., Any]]
        if inspect.isasyncgenfunction(function):
            wrap = self._around_async_generator
        elif inspect.isgeneratorfunction(function):
            wrap = self._around_generator
        elif inspect.iscoroutinefunction(function):
            wrap = self._around_coroutine
        else:
            wrap = self._around_function
        return cast(F, functools.wraps(function)(wrap(function)))

    def _around_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return wrapper

    def _around_coroutine(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return wrapper

    def _around_generator(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator, inside = function(*args, **kwargs), _Resumption(self._enabled)
            resume, value = generator.send, None
            while True:
                try:
                    with inside:
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:  # GeneratorExit too: its clean-up gets the mode
                    resume, value = generator.throw, error

        return wrapper

    def _around_async_generator(self, function: Callable[..., Any]) -> Callable[..., Any]:
        async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            generator, inside = function(*args, **kwargs), _Resumption(self._enabled)
            # The loop closes this wrapper at shutdown, and must not close the generator as well.
            hooks = sys.get_asyncgen_hooks()
            sys.set_asyncgen_hooks(None, None)
            try:
                step = generator.asend(None)
            finally:
                sys.set_asyncgen_hooks(*hooks)
            while True:
                try:
                    with inside:
                        item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except BaseException as error:
                    step = generator.athrow(error)

        return wrapper


class _Resumption:
    """A generator's own mode, swapped in each time that it runs and out at each `yield`."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._open_block: Mode | None = None  # set if it yielded inside a `with` of its own

    def __enter__(self) -> None:
        self._outside = MODE.get()
        MODE.set(self._open_block or self._outside.with_grad(self._enabled))

    def __exit__(self, *exception: object) -> None:
        inside = MODE.get()
        self._open_block = inside if inside.scope is not None else None
        MODE.set(self._outside)


@overload
def no_grad() -> GradMode: ...
@overload
def no_grad(function: F, /) -> F: ...
def no_grad(function: F | None = None, /) -> GradMode | F:
    """Stop recording in this task: a context manager, or a decorator of any kind of function.

    Other tasks and threads keep their own mode. A task created inside the block inherits it.

    >>> w = ag.tensor(1.0, requires_grad=True)
    >>> with ag.no_grad():
    ...     (w * 2).requires_grad
    False
    """
    return GradMode(False) if function is None else GradMode(False)(function)


@overload
def enable_grad() -> GradMode: ...
@overload
def enable_grad(function: F, /) -> F: ...
def enable_grad(function: F | None = None, /) -> GradMode | F:
    """Record again, inside `no_grad()`, a hook or a `Function`. Used like `no_grad`."""
    return GradMode(True) if function is None else GradMode(True)(function)


def is_grad_enabled() -> bool:
    """Whether this task records operations."""
    return MODE.get().enabled
