"""Hooks that see one example's gradient at a time."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import numpy as np

from agrad.func.batching.nodes import hooked_nodes
from agrad.graph.scalars import as_buffer
from agrad.graph.value import alias
from agrad.tensors.core import Tensor


def after_hook(hook: Callable[[Tensor], Any], grad: Tensor) -> Any:
    """The gradient that a hook leaves, by returning it or by writing to the one that it got."""
    given = as_buffer(alias(grad))
    result = hook(given)

    async def later(pending: Awaitable[Any]) -> Any:
        changed = await pending
        return given if changed is None else changed

    if inspect.isawaitable(result):
        return later(result)
    return given if result is None else result


def carry_hooks(outputs: Iterable[Tensor]) -> None:
    """Let a call outside a `vmap` run the hooks that were registered inside it."""
    for node in hooked_nodes(x._node for x in outputs if x._node is not None):
        hooks = node.stacked.ensure_extras().hooks
        for key in node.ensure_extras().hooks:
            hooks[key] = functools.partial(_on_each, node.ensure_extras().hooks, key)


def _on_each(hooks: dict[object, Callable[..., Any]], key: object, stack: Tensor) -> Any:
    if key not in hooks or not len(stack):
        return None
    results = [after_hook(hooks[key], grad) for grad in stack]

    async def later() -> Any:
        return np.stack([await x if inspect.isawaitable(x) else x for x in results])

    return later() if any(map(inspect.isawaitable, results)) else np.stack(results)
