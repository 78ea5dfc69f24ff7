"""The interpreter of one call of `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from agrad.func import trees
from agrad.func.batching.backward import apply_to_each, apply_to_stacks, is_elementwise
from agrad.func.batching.each import Loop
from agrad.func.batching.loops import examples_of, like, loop
from agrad.func.batching.nodes import link
from agrad.func.batching.refusals import refuse
from agrad.func.batching.stacks import batched_array, for_rule, has_escaped, is_batched
from agrad.func.batching.user_code import call_batched_or_each
from agrad.graph.batched import Batched, BatchingError
from agrad.graph.interpreter import Interpreter, RunRules
from agrad.graph.node import Bundle, Node
from agrad.graph.value import Value, wrap
from agrad.modes import MODE, Mode
from agrad.primitives.batching import elementwise
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import Op
from agrad.primitives.operands import unwrapped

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
        self._modes: tuple[Mode, Mode] | None = None  # the last one seen, and it without `self`

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        constant = isinstance(op, ConstantOp)
        if not (is_batched(args, self) or (constant and op.from_task is not None)):  # type: ignore[attr-defined]
            return super().apply(op, args)
        mode = MODE.get()
        nodes = () if constant else op.nodes_of(args)
        recording = mode.enabled and any(nodes)
        inputs = [unwrapped(x) for x in args]
        outside = self._outside(mode)
        token = MODE.set(outside)
        try:
            # When nobody needs to see the ops on the stacks, plain arrays are the quicker.
            bare = outside.unwatched and not (recording or has_escaped(inputs, self))
            stacks = self._run(op, inputs if bare else [for_rule(x, self) for x in args])
            if constant:
                return self._constant(stacks)
            several = isinstance(stacks, tuple)
            if several:
                out: Any = tuple([batched_array(stack, self) for stack in stacks])
            else:
                out = batched_array(stacks, self)
        finally:
            MODE.reset(token)
        result = op.finish(args, nodes, inputs, out, None)
        if recording:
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
        mode = MODE.get()
        if (
            not mode.enabled
            and isinstance(grad, Value)
            and is_batched(grad, self)
            and is_elementwise(node)
            and self._outside(mode).unwatched
            and not has_escaped([saved], self)
        ):
            return apply_to_stacks(self, node, grad._array, saved, receivers)  # type: ignore[arg-type]
        if not is_batched(
            [list(grad.parts.values()) if type(grad) is Bundle else grad, saved], self
        ):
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

    def _outside(self, mode: Mode) -> Mode:
        modes = self._modes
        if modes is None or modes[0] is not mode:
            modes = self._modes = mode, mode.replace(interpreter=self.outer)
        return modes[1]

    def _run(self, op: Op, args: Sequence[Any]) -> Any:
        rule = op.batch
        if rule is None and op.elementwise and getattr(op, "from_task", None) is None:
            rule = elementwise
        if rule is None or not self.size:
            return loop(op, self.size, *args)
        try:
            stacks = rule(op, self.size, *args)
        except (ValueError, IndexError):
            op(*examples_of(args, self.size)[0])  # to raise it with the shapes that the user knows
            raise
        return loop(op, self.size, *args) if stacks is NotImplemented else stacks

    def _constant(self, stacks: Any) -> Any:
        if isinstance(stacks, tuple | list):
            return like(stacks, [self._constant(stack) for stack in stacks])
        return wrap(batched_array(stacks, self))
