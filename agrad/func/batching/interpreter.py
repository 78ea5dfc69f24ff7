"""The interpreter of one call of `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agrad.func import trees
from agrad.func.batching.backward import apply_to_each, apply_to_stacks
from agrad.func.batching.each import Loop
from agrad.func.batching.loops import loop
from agrad.func.batching.nodes import all_inside, link, mark_if_inside
from agrad.func.batching.refusals import refuse
from agrad.func.batching.stacks import arrays_in, batched_array, for_rule, is_batched
from agrad.func.batching.user_code import call_batched_or_each
from agrad.graph.batched import Batched, BatchingError, one_example
from agrad.graph.interpreter import Interpreter, RunRules
from agrad.graph.node import Bundle, Node
from agrad.graph.value import Value, wrap
from agrad.modes import MODE, Mode
from agrad.primitives.batching import aligned, elementwise
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import Op

_KEEP_IT_A_TENSOR = (
    "Choose with np.where(condition, a, b) instead of `if`, index a plain array with "
    "ag.tensor(array)[i], and leave the rest to np.* functions."
)


class Batching(Interpreter):
    """Runs each op on the stacks of its arguments, and records it as an op on one example."""

    follows_values = True

    def __init__(self, outer: Interpreter | None, size: int) -> None:
        super().__init__(outer)
        self.size = size
        self._outer_mode = Mode(interpreter=outer)

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        levels: list[object] = []
        inputs = arrays_in(args, levels)
        draws = isinstance(op, ConstantOp) and op.from_task is not None
        if self not in levels and not draws:
            result = super().apply(op, args)
            if self.outer is None and op.operand_count:
                mark_if_inside(result, op.nodes_of(args), self)
            return result
        mode = MODE.get()
        nodes = op.nodes_of(args) if mode.enabled else ()
        recording = any(nodes)
        # When nobody needs to see the ops on the stacks, plain arrays are the quicker.
        bare = (
            self.outer is None
            and levels.count(self) == len(levels)
            and (not recording or all_inside(nodes, self))
        )
        if bare and op.elementwise and op.operand_count and type(op.forward) is np.ufunc:
            return self._apply_ufunc(op, args, nodes if recording else None, inputs)
        token = MODE.set(self._outside(mode))
        try:
            stacks = self._run(op, inputs if bare else [for_rule(x, self) for x in args], draws)
            if isinstance(op, ConstantOp):
                return self._constant(stacks)
            if isinstance(stacks, tuple):
                out: Any = tuple([batched_array(stack, self) for stack in stacks])
            else:
                out = batched_array(stacks, self)
        finally:
            MODE.reset(token)
        if not recording:
            return tuple(map(wrap, out)) if type(out) is tuple else wrap(out)
        result = op.finish(args, nodes, inputs, out, None)
        link(result, stacks)
        return result

    def apply_function(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        if not is_batched([x for _, x in trees.items((args, kwargs))], self):
            return super().apply_function(function, args, kwargs, run)
        return Loop(self, self.size, f"`{function.__name__}`").run(
            lambda kwargs, *args: function.apply(*args, **kwargs), kwargs, *args
        )

    def apply_rules(
        self, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None], run: RunRules
    ) -> list[Any]:
        if self.outer is None and (parts := apply_to_stacks(self, node, grad, saved, receivers)):
            return parts
        if not is_batched([[*grad.parts.values()] if type(grad) is Bundle else grad, saved], self):
            return super().apply_rules(node, grad, saved, receivers, run)
        try:
            return run(node, grad, saved, receivers)
        except BatchingError:
            pass  # outside this block, so that an error of the loop's is not chained to this one
        return apply_to_each(self, self.size, node, grad, saved, receivers, run)

    def call_user_code(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        if is_batched(args, self):
            return call_batched_or_each(self, self.size, function, args)
        return super().call_user_code(function, args)

    def follows(self, array: Any) -> bool:
        return (type(array) is Batched and array.level is self) or super().follows(array)

    def array_of(self, tensor: Value) -> Any:
        return tensor._array if is_batched(tensor, self) else super().array_of(tensor)

    def read(self, tensor: Value, what: str) -> None:
        if not is_batched(tensor, self):
            super().read(tensor, what)
        elif what.endswith("text"):  # `Batched` prints all its examples
            super().read(wrap(tensor._array.stack), what)  # type: ignore[attr-defined]
        else:
            refuse(what, _KEEP_IT_A_TENSOR)

    def wrote(self, tensor: Value) -> None:
        if not is_batched(tensor, self):
            super().wrote(tensor)

    def side_effect(self, function: Callable[..., None], values: Sequence[Any]) -> None:
        if is_batched(values, self):
            refuse(
                "keeps a value, such as a running statistic",
                "Put the layer in eval() mode, or use one that keeps none, such as LayerNorm.",
            )
        super().side_effect(function, values)

    def unrepeatable(self, what: str) -> None:
        if what == "writes .grad":  # which would get one example's gradient, or none that is true
            refuse("adds a gradient to .grad", "Use ag.func.grad, and return the gradient.")
        super().unrepeatable(what)

    def _apply_ufunc(
        self, op: Op, args: Sequence[Any], nodes: Sequence[Node | None] | None, inputs: list[Any]
    ) -> Any:
        """`apply` on plain stacks. Most ops are these, so their common case has a fast path."""
        x, y = inputs[0], inputs[-1]
        ndim = max(getattr(x, "ndim", 0), getattr(y, "ndim", 0))
        try:
            stack, _ = op.evaluate([aligned(x, ndim), aligned(y, ndim)][: len(inputs)])
        except ValueError:
            op(*one_example(inputs))  # to raise it with the shapes that the user knows
            raise
        if nodes is None:
            return wrap(Batched(stack, self))
        result = op.finish(args, nodes, inputs, Batched(stack, self), None)
        link(result, None)
        return result

    def _outside(self, mode: Mode) -> Mode:
        """`mode` without this interpreter. It seldom changes, so the last one is kept."""
        last = self._outer_mode
        if not (
            last.enabled is mode.enabled
            and last.runner is mode.runner
            and last.instruments is mode.instruments
            and last.shuffle is mode.shuffle
        ):
            last = self._outer_mode = mode.replace(interpreter=self.outer)
        return last

    def _run(self, op: Op, args: Sequence[Any], draws: bool) -> Any:
        rule = op.batch
        if rule is None and op.elementwise and not draws:
            rule = elementwise
        if rule is None or not self.size:
            return loop(op, self.size, *args)
        try:
            stacks = rule(op, self.size, *args)
        except (ValueError, IndexError):
            loop(op, self.size, *args)  # to raise it with the shapes and axes that the user knows
            raise
        return loop(op, self.size, *args) if stacks is NotImplemented else stacks

    def _constant(self, stacks: Any) -> Any:
        if isinstance(stacks, (list, tuple)):
            return trees.like(stacks, [self._constant(stack) for stack in stacks])
        return wrap(batched_array(stacks, self))
