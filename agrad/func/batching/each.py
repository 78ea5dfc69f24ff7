"""Running any function once for each example, with derivatives from inside and from outside.

Each example gets a graph of its own. The stacked graph is those, stacked. The example's graph gets
one node, whose backward goes through each of them in turn. See Note [Two graphs].
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, cast

import numpy as np

from agrad.engine.backward.call import Call, Options
from agrad.engine.backward.visit import Procedure, Steps, Visit
from agrad.engine.drivers.requests import InnerCall
from agrad.func import trees
from agrad.func.batching.loops import joined
from agrad.func.batching.nodes import link
from agrad.func.batching.refusals import refuse
from agrad.func.batching.stacks import batched_array, is_batched, stack_of, unstacked
from agrad.func.levels import Level
from agrad.graph import costs
from agrad.graph.interpreter import Interpreter, interpreting
from agrad.graph.node import Extras, MultiOutputNode, Node
from agrad.graph.value import alias, as_value, is_recorded, plain, wrap
from agrad.modes import is_grad_enabled
from agrad.tensors.core import Tensor


class Loop:
    """One function, and the tensors that each of its calls was given."""

    def __init__(self, level: Interpreter, size: int, name: str) -> None:
        self._level, self._size, self._name = level, size, name
        self._recorded: list[Node] = []  # what the example's graph leads back to...
        self._variables: list[list[Node]] = [[] for _ in range(max(size, 1))]  # ...in each call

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
            if tensor._node is not None and is_grad_enabled():
                with closing(Level(column)) as level:
                    column = level.variables
                self._recorded.append(tensor._node)
                for variables, variable in zip(self._variables, column, strict=True):
                    variables.append(cast(Node, variable._node))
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
        if self._recorded and any(map(is_recorded, stacks)):
            self._outputs = rows
            node = MultiOutputNode(_THROUGH_EACH, tuple(self._recorded), self, costs.USER_CODE)
            node.extras = Extras()
            for place, (output, stack) in enumerate(zip(outputs, stacks, strict=True)):
                if is_recorded(stack):
                    output._node = node.output(place, output._array)
            link(tuple(outputs), stacks)
        return trees.filled(results[0], outputs)

    def pull_back(self, visit: Visit, grads: dict[int, Any]) -> Steps:
        """Another loop, whose results depend on `grads` and on all that this one's do."""
        record, outer = visit.call.options.create_graph, self._level.outer
        back = Loop(self._level, self._size, self._name)
        if record:
            back._recorded = list(self._recorded)
            back._variables = [list(variables) for variables in self._variables]
        with interpreting(outer):
            seeds = back._split([as_value(grad) for grad in grads.values()])
            seeds = seeds if record else trees.mapped(plain, seeds)
        results = []
        for outputs, own, variables in zip(self._outputs, seeds, self._variables, strict=True):
            pairs = [(outputs[place], seed) for place, seed in zip(grads, own, strict=True)]
            found: dict[Node, Any] = {}
            if roots := [(y._node, seed) for y, seed in pairs if getattr(y, "_node", None)]:
                nodes, gradients = zip(*roots, strict=True)
                inner = Call(nodes, gradients, set(variables), Options(True, record), host=visit)
                inner.contexts.interpret_with(outer)
                yield InnerCall(inner)
                found = inner.take_results()
            results.append([found.get(x, np.zeros(x.shape, x.dtype)) for x in variables])
        return back._join(results)


class _ThroughEach(Procedure):
    __slots__ = ()

    def backward(
        self, visit: Visit, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
    ) -> Steps:
        parts = yield from saved.pull_back(visit, grad.parts)
        return [receiver and part for receiver, part in zip(receivers, parts, strict=True)]


_THROUGH_EACH = _ThroughEach("loop over examples", frees=True)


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
