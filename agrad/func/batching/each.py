"""Running any function once for each example, with derivatives from inside and from outside.

Each example gets a graph of its own. The stacked graph is those, stacked. The example's graph gets
one node, whose backward goes through each of them in turn. See Note [Two graphs].
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from agrad.autograd.function import Function
from agrad.func import trees
from agrad.func.batching.loops import joined
from agrad.func.batching.nodes import link
from agrad.func.batching.refusals import refuse
from agrad.func.batching.stacks import batched_array, is_batched, stack_of, unstacked
from agrad.func.levels import Level, Steps, drive, drive_sync, pull
from agrad.graph.interpreter import Interpreter, interpreting
from agrad.graph.value import alias, is_recorded, wrap
from agrad.modes import is_grad_enabled
from agrad.tensors.core import Tensor


class Loop:
    """One function, and the tensors that each of its calls was given.

    Args:
        awaited: The graphs hold async code, so going back through them must be awaited.
    """

    def __init__(self, level: Interpreter, size: int, name: str, awaited: bool = False) -> None:
        self._level, self._size, self._name, self._awaited = level, size, name, awaited
        self._recorded: list[Tensor] = []  # what the example's graph leads back to...
        self._variables: list[list[Tensor]] = [[] for _ in range(max(size, 1))]  # ...in each call

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, batched. If the function returns an awaitable, so does this."""
        tensors = [x for _, x in trees.items(args) if isinstance(x, Tensor)]
        with interpreting(self._level.outer):
            results = [function(*_with_tensors(args, own)) for own in self._split(tensors)]
        return self._later(results) if inspect.isawaitable(results[0]) else self._join(results)

    async def _later(self, pending: list[Any]) -> Any:
        try:
            with interpreting(self._level.outer):
                results = [await result for result in pending]
        finally:
            for result in pending:
                if inspect.iscoroutine(result):
                    result.close()
        return self._join(results)

    def _split(self, tensors: Sequence[Tensor]) -> list[list[Tensor]]:
        """The tensors as each example has them."""
        examples: list[list[Tensor]] = [[] for _ in self._variables]
        for tensor in tensors:
            if is_batched(tensor, self._level):
                column = unstacked(stack_of(tensor))
            else:
                column = [alias(tensor) for _ in examples]
            if is_recorded(tensor):
                with closing(Level(column)) as level:
                    column = level.variables
                self._recorded.append(wrap(tensor._array, tensor._node))
                for variables, variable in zip(self._variables, column, strict=True):
                    variables.append(alias(variable))
            for example, value in zip(examples, column, strict=True):
                example.append(value)
        return examples

    def _join(self, results: list[Any]) -> Any:
        rows = [[x for _, x in trees.items(result)] for result in results]
        if len(set(map(len, rows))) > 1:
            refuse(f"gets from {self._name} a number of results", "Return as many for each.")
        columns = list(zip(*rows, strict=True))
        with interpreting(self._level.outer):
            stacks = [joined(self._name, column, self._size) for column in columns]
            outputs = [wrap(batched_array(stack, self._level)) for stack in stacks]
        places = [place for place, stack in enumerate(stacks) if is_recorded(stack)]
        if places and self._recorded:
            self._outputs = [[row[place] for place in places] for row in rows]
            with interpreting(self._level):
                recorded = Looped.apply(self, [outputs[place] for place in places], *self._recorded)
            link(recorded, [stacks[place] for place in places])
            for place, output in zip(places, recorded, strict=True):
                outputs[place] = output
        return trees.filled(results[0], outputs)

    def backward(self, grads: Sequence[Tensor]) -> Any:
        steps = self._pull_back(grads)
        return self._awaited_backward(steps) if self._awaited else self._blocking_backward(steps)

    def _blocking_backward(self, steps: Steps[Any]) -> Any:
        with interpreting(self._level.outer):
            return drive_sync(steps)

    async def _awaited_backward(self, steps: Steps[Any]) -> Any:
        with interpreting(self._level.outer):
            return await drive(steps)

    def _pull_back(self, grads: Sequence[Tensor]) -> Steps[Any]:
        """Another loop, whose results depend on `grads` and on all that this one's do."""
        back = Loop(self._level, self._size, self._name, self._awaited)
        if record := is_grad_enabled():
            back._recorded = list(self._recorded)
            back._variables = [list(variables) for variables in self._variables]
        results = []
        calls = zip(self._outputs, back._split(grads), self._variables, strict=True)
        for outputs, seeds, variables in calls:
            results.append((yield from pull(outputs, seeds, variables, record)))
        return (None, None, *back._join(results))


class Looped(Function):
    """The node of a `Loop` in the example's graph."""

    @staticmethod
    def forward(ctx: Any, loop: Loop, outputs: list[Tensor], *inputs: Tensor) -> Any:
        ctx.loop = loop
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return ctx.loop.backward(grads)


def _with_tensors(args: tuple[Any, ...], tensors: list[Tensor]) -> list[Any]:
    """`args` with other tensors. A container that has none stays itself, to be written to."""
    remaining = iter(tensors)

    def replaced(x: Any) -> Any:
        return next(remaining) if isinstance(x, Tensor) else x

    return [
        trees.mapped(replaced, arg)
        if any(isinstance(x, Tensor) for _, x in trees.items(arg))
        else arg
        for arg in args
    ]
