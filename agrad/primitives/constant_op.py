"""Ops whose results carry no gradient: comparisons, indices, masks and random draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agrad.graph.node import Node
from agrad.graph.value import Value, wrap
from agrad.modes import MODE
from agrad.primitives.op import Op
from agrad.primitives.operands import Array, holds_tensor, unwrapped

_MAY_HOLD_TENSORS = (Value, list, tuple)


class ConstantOp(Op):
    """An op with no operands. Any argument may be or hold a tensor, which gets no gradient.

    Its result is whatever `forward` returns, and is a tensor only where an interpreter follows it.
    `Op` has the options, apart from this one:

    Args:
        from_task: Gives one more argument for `forward`, the last. It is called in the caller's
            task each time that the op runs, so a replayed draw gets that task's generator.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *,
        from_task: Callable[[], Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, forward, (), arguments=(), **options)
        self.from_task = from_task

    def __call__(self, *args: Any) -> Array:
        mode = MODE.get()
        if mode.unwatched and self.from_task is None:
            return self._run_forward(self.inputs_of(args))
        interpreter = mode.interpreter
        if interpreter is not None and (self.from_task is not None or holds_tensor(args)):
            return interpreter.apply(self, args)
        return self.run(args)

    def inputs_of(self, args: Sequence[Any]) -> list[Any]:
        return [unwrapped(x) if isinstance(x, _MAY_HOLD_TENSORS) else x for x in args]

    def evaluate(self, inputs: Sequence[Any]) -> tuple[Any, None]:
        if self.from_task is not None:
            inputs = [*inputs, self.from_task()]
        return self._run_forward(inputs), None

    def finish(
        self,
        args: Sequence[Any],
        nodes: Sequence[Node | None],
        inputs: Sequence[Any],
        out: Any,
        stash: Any,
    ) -> Array:
        return out


def as_followed(out: Any) -> Any:
    """A constant op's result with tensors in place of its arrays, for an interpreter to follow."""
    if isinstance(out, tuple):
        return tuple(map(as_followed, out))
    return wrap(np.asarray(out))
