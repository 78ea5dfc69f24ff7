"""Hooks and `Function.backward`s that must see one example's gradient at a time."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import numpy as np

from agrad.func import trees
from agrad.func.batching.each import Loop
from agrad.func.batching.nodes import hooked_nodes
from agrad.graph.batched import BatchingError
from agrad.graph.interpreter import Interpreter
from agrad.graph.scalars import as_buffer
from agrad.graph.value import alias, is_recorded
from agrad.tensors.core import Tensor


def call_batched_or_each(
    level: Interpreter, size: int, function: Callable[..., Any], args: Sequence[Any]
) -> Any:
    """Call a hook or a backward on batched gradients. If it reads them, call it on each."""
    given = [alias(x) if isinstance(x, Tensor) else x for x in args]  # a hook may write to its own
    call = functools.partial(Interpreter.call_user_code, level, function)
    is_hook = isinstance(args[0], Tensor)  # a backward gets its context first

    def on_each(error: BatchingError) -> Any:
        def off_the_graph(result: Any) -> Any:
            # A loop knows only of its arguments, and this may depend on saved tensors too.
            if any(is_recorded(x) for _, x in trees.items(result)):
                raise error
            return result

        def one(*args: Any) -> Any:
            result = _after_hook(lambda g: call([g]), *args) if is_hook else call(args)
            return _then(result, off_the_graph)

        return Loop(level, size, "a hook" if is_hook else "a backward").run(one, *given)

    async def later(pending: Awaitable[Any]) -> Any:
        try:
            return await pending
        except BatchingError as error:
            return await on_each(error)

    try:
        result = function(*args)
    except BatchingError as error:
        return on_each(error)
    return later(result) if inspect.isawaitable(result) else result


def carry_hooks(outputs: Iterable[Tensor]) -> None:
    """Let a call outside a `vmap` run the hooks that were registered inside it."""
    for node in hooked_nodes(x._node for x in outputs if x._node is not None):
        inside, outside = node.ensure_extras().hooks, node.stacked.ensure_extras().hooks
        for key in inside:
            outside[key] = functools.partial(_hook_on_stack, inside, key)


def _hook_on_stack(hooks: dict[object, Callable[..., Any]], key: object, stack: Tensor) -> Any:
    if key not in hooks or not len(stack):
        return None
    results = [_after_hook(hooks[key], grad) for grad in stack]

    async def later() -> Any:
        return np.stack([await x if inspect.isawaitable(x) else x for x in results])

    return later() if any(map(inspect.isawaitable, results)) else np.stack(results)


def _after_hook(hook: Callable[[Tensor], Any], grad: Tensor) -> Any:
    """The gradient that a hook leaves, by returning it or by writing to the one that it got."""
    given = as_buffer(alias(grad))
    return _then(hook(given), lambda changed: given if changed is None else changed)


def _then(result: Any, function: Callable[[Any], Any]) -> Any:
    """`function(result)`, or an awaitable of that if the result must be awaited first."""

    async def later() -> Any:
        return function(await result)

    return later() if inspect.isawaitable(result) else function(result)
