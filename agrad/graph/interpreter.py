"""Interpreters: how checkpoints, `jit` and `vmap` get to see every op.

Note [Interpreters]. While the task's mode has an interpreter, every op on tensors is handed to its
`apply`, recorded or not, and the fast paths stand aside. Interpreters nest, and each passes what
it does not handle to the one outside it.

Some interpreters *follow* values: they will run the same ops on other values later (`jit`), or on
many at once (`vmap`). A followed value must not get into a plain array or a Python number unseen.
So code outside the machinery never touches a tensor's `_array`. It uses one of these:

- `plain(x)` to cut a value from the graph. A followed value stays a tensor, on which NumPy's
  functions are ops again. So are `x > 0` and `x.argmax()`, which then give tensors too.
- `alias(x)` for a new tensor with the same value and graph.
- `concrete(x, what)` for a true array, to branch on. The interpreter is told, and may refuse.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from agrad.modes import MODE, Block

if TYPE_CHECKING:
    from agrad.graph.node import Node
    from agrad.graph.value import Value
    from agrad.primitives.op import Op


class Interpreter:
    """Passes everything on. A subclass overrides what it cares about."""

    follows_values = False

    def __init__(self, outer: Interpreter | None) -> None:
        self.outer = outer
        # Whether this one or one outside it follows values.
        self.tracing: bool = self.follows_values or (outer is not None and outer.tracing)

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        """Give the result of an op, some of whose arguments are or hold tensors."""
        return op.run(args) if self.outer is None else self.outer.apply(op, args)

    def apply_function(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], run: Callable[[], Any]
    ) -> Any:
        """Give the result of a user's `Function`. `run()` computes and records it as usual."""
        if self.outer is None:
            return run()
        return self.outer.apply_function(function, args, kwargs, run)

    def apply_rules(
        self, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None], run: RunRules
    ) -> list[Any]:
        """Give a node's gradients in a call that started while `tracing`, and so runs on tensors.

        `run(node, grad, saved, receivers)` applies the node's rules to tensors, op by op.
        """
        if self.outer is None:
            return run(node, grad, saved, receivers)
        return self.outer.apply_rules(node, grad, saved, receivers, run)

    def call_user_code(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Call a hook, a `Function.backward` or a callback, in a call like that."""
        return function(*args) if self.outer is None else self.outer.call_user_code(function, args)

    def array_of(self, tensor: Value) -> Any:
        """The array that stands for this tensor's value."""
        return tensor._array if self.outer is None else self.outer.array_of(tensor)

    def follows(self, array: Any) -> bool:
        """Whether this array, from `array_of` or saved by a node, is a followed value."""
        return self.outer is not None and self.outer.follows(array)

    def read(self, tensor: Value, what: str) -> None:
        """The tensor's value is about to leave the world of ops. `what` says how."""
        if self.outer is not None:
            self.outer.read(tensor, what)

    def wrote(self, tensor: Value) -> None:
        """The tensor has been given a new value."""
        if self.outer is not None:
            self.outer.wrote(tensor)

    def side_effect(self, function: Callable[..., None], values: Sequence[Any]) -> None:
        """See the function `side_effect`."""
        if self.outer is None:
            with interpreting(None):
                function(*values)
        else:
            self.outer.side_effect(function, values)

    def assume(self, read: Callable[[], object]) -> None:
        """See the function `assume`."""
        if self.outer is not None:
            self.outer.assume(read)

    def unrepeatable(self, what: str) -> None:
        """See the function `unrepeatable`."""
        if self.outer is not None:
            self.outer.unrepeatable(what)


RunRules = Callable[["Node", Any, Any, "Sequence[Node | None]"], list[Any]]


def interpreting(interpreter: Interpreter | None) -> Block:
    """A `with` block in which this is the innermost interpreter."""
    return Block(interpreter=interpreter)


def is_tracing() -> bool:
    """Whether an interpreter that follows values is at work in this task."""
    interpreter = MODE.get().interpreter
    return interpreter is not None and interpreter.tracing


def side_effect(function: Callable[..., None], *values: Any) -> None:
    """Call `function(*values)`, which changes state outside, such as a running statistic.

    `jit` calls it again in each replay, with that replay's values, as constant tensors or arrays.
    """
    interpreter = MODE.get().interpreter
    if interpreter is None:
        function(*values)
    else:
        interpreter.side_effect(function, values)


def assume(read: Callable[[], object]) -> None:
    """The ops to come depend on Python state: `jit` replays them while `read()` stays equal."""
    if (interpreter := MODE.get().interpreter) is not None:
        interpreter.assume(read)


def unrepeatable(what: str) -> None:
    """Say that this code does what no replay of its ops would, such as "reads .grad"."""
    if (interpreter := MODE.get().interpreter) is not None:
        interpreter.unrepeatable(what)
