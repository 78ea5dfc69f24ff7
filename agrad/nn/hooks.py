"""Hooks that run before and after a module's `forward`."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Self

from agrad.autograd.streams import current_task
from agrad.autograd.threads import BEFORE_THREAD
from agrad.forks import GRAPH_LOCK
from agrad.graph.interpreter import unrepeatable

# The task_only hooks of this context. A thread has no task, so this is how it knows its task's.
_TASK_HOOKS: ContextVar[tuple[ForwardHook, ...]] = ContextVar("agrad.nn.hooks", default=())


class ForwardHook:
    """What registering a hook on a module returns. As a context manager, it removes the hook."""

    def __init__(
        self, function: Callable[..., Any], *, is_pre: bool, with_kwargs: bool, task_only: bool
    ) -> None:
        if not callable(function):
            raise TypeError(f"a hook must be a function, not {type(function).__name__}.")
        if inspect.iscoroutinefunction(function):
            raise TypeError(
                "a forward hook must be a plain function, since calling a module awaits nothing. "
                "Keep what you need in the hook, and await after the call."
            )
        self._function, self._is_pre, self._with_kwargs = function, is_pre, with_kwargs
        self._task_only, self._removed = task_only, False
        self._task = current_task() if task_only else None
        self._registry: Hooks | None = None
        if task_only:
            _TASK_HOOKS.set((*_own_hooks(), self))

    def remove(self) -> None:
        """Stop calling the hook. Safe at any time, from any thread, and more than once."""
        with GRAPH_LOCK:
            self._removed, self._task = True, None
            if (registry := self._registry) is not None:
                registry.all = tuple(hook for hook in registry.all if hook is not self)
            self._registry = None
        # A context may keep this object, which must not keep what the function has captured.
        self._function = _nothing

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def _applies(self) -> bool:
        """Whether a call that is made here and now runs this hook."""
        if self._removed or not self._task_only:
            return not self._removed
        task = current_task()
        return self in _TASK_HOOKS.get() if task is None else task is self._task

    def _run(self, hooks: Hooks, module: Any, args: Any, kwargs: Any, *output: Any) -> Any:
        given = (args, kwargs) if self._with_kwargs else (args,)
        result = hooks.function_of(self)(module, *given, *output)
        if result is None:  # so it is there for what it does in Python, which no replay would do
            unrepeatable("calls a module whose forward hook returns nothing")
        return result


class Hooks:
    """The hooks of one module. `all` is replaced and never changed, so a call needs no lock."""

    def __init__(self, hooks: tuple[ForwardHook, ...] = ()) -> None:
        self.all = hooks
        self._rebound: dict[ForwardHook, Callable[..., Any]] = {}

    def for_twin(self, rebind: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Hooks:
        """The same hooks, which use the twin's weights where they used the original's."""
        twin = Hooks(self.all)
        for hook in twin.all:
            if (function := rebind(self.function_of(hook))) is not hook._function:
                twin._rebound[hook] = function
        return twin

    def function_of(self, hook: ForwardHook) -> Callable[..., Any]:
        return _nothing if hook._removed else self._rebound.get(hook, hook._function)

    def add(self, hook: ForwardHook, prepend: bool) -> ForwardHook:
        with GRAPH_LOCK:
            self.all = (hook, *self.all) if prepend else (*self.all, hook)
            hook._registry = self
        return hook

    def applying(self) -> list[ForwardHook]:
        return [hook for hook in self.all if hook._applies()]

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`module.forward(*args, **kwargs)`, with the hooks around it."""
        hooks = self.applying()
        for hook in hooks:
            if hook._is_pre and (result := hook._run(self, module, args, kwargs)) is not None:
                args, kwargs = _arguments(result, kwargs, hook._with_kwargs)
        output = module.forward(*args, **kwargs)
        after = [hook for hook in hooks if not hook._is_pre]

        def finish(output: Any) -> Any:
            for hook in after:
                if (result := hook._run(self, module, args, kwargs, output)) is not None:
                    output = result
            return output

        return _then(output, finish) if after and inspect.isawaitable(output) else finish(output)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle takes the hooks along, apart from those that belong to a task."""
        kept = tuple(hook for hook in self.all if not (hook._task_only or hook._removed))
        return {"all": kept, "_rebound": {x: self._rebound[x] for x in kept if x in self._rebound}}


async def _then(output: Awaitable[Any], finish: Callable[[Any], Any]) -> Any:
    return finish(await output)


def _arguments(result: Any, kwargs: dict[str, Any], with_kwargs: bool) -> tuple[Any, Any]:
    if not with_kwargs:
        return (result if isinstance(result, tuple) else (result,)), kwargs
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise TypeError(
            "a pre-hook with with_kwargs=True must return None or a pair (args, kwargs), not "
            f"{result!r:.80}."
        )
    return result


def _nothing(*args: Any) -> None:
    return None


def _own_hooks() -> tuple[ForwardHook, ...]:
    return tuple(hook for hook in _TASK_HOOKS.get() if hook._applies())


def _disown() -> None:
    """A task's context starts as a copy of its creator's, whose hooks its threads must not run."""
    if _TASK_HOOKS.get():
        _TASK_HOOKS.set(_own_hooks())


BEFORE_THREAD.append(_disown)
