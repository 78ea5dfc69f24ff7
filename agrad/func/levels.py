"""Levels: one run of a function under a transform, and the way values enter and leave it.

Note [Levels]. Each array that is differentiated enters through a new node, and the engine is asked
for the gradient at that node. So a level cannot be confused with another, even if both were given
the same tensor. Whether results must stay recorded is read from the graph too: they must if it
leads to a leaf of the user's, or to a level whose function is still running. No state belongs to a
task or a thread, so a function may hand its work to either.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from agrad.autograd.calls import grad, grad_sync
from agrad.autograd.computing import compute
from agrad.errors import GradientShapeError
from agrad.func import trees
from agrad.graph import costs
from agrad.graph.interpreter import Interpreter, interpreting, is_tracing
from agrad.graph.leaf import Leaf, Version
from agrad.graph.node import Node, Rules
from agrad.graph.value import alias, array_of, as_value, wrap
from agrad.modes import MODE, is_grad_enabled
from agrad.primitives.subclasses import refuse_own_arithmetic
from agrad.tensors.core import Tensor

T = TypeVar("T")

_ARGUMENT = Rules("argument", (lambda grad, saved: grad,))


class Entrance(Node):
    """Where one array enters a level. It is no leaf, so the function may assign into it."""

    __slots__ = ("interpreter", "linked", "running")

    def __init__(self, source: Tensor) -> None:
        node, data = source._node, array_of(source)
        parent = node or Version(Leaf(data))  # every path of a graph has to end in a leaf
        super().__init__(_ARGUMENT, (parent,), (), data.shape, data.dtype, costs.NODE)
        self.interpreter = MODE.get().interpreter
        self.linked = node is not None
        self.running = True


class Level:
    """The variables of one run. Until `close`, they belong to an enclosing level for others."""

    def __init__(self, values: Iterable[Tensor]) -> None:
        self._entrances: list[Entrance] = []
        self.variables: list[Tensor] = []
        for value in values:
            if value.dtype.kind not in "fc":
                value = value.astype(np.float64)
            self._entrances.append(Entrance(value))
            self.variables.append(wrap(array_of(value), self._entrances[-1]))

    def close(self) -> None:
        for entrance in self._entrances:
            entrance.running = False


def must_record(tensors: Iterable[Tensor], for_leaves: bool = True) -> bool:
    """Whether the caller can ask for a gradient through any of these. See Note [Levels].

    Without `for_leaves`, only the gradient of an enclosing transform counts.
    """
    if not is_grad_enabled():
        return False
    todo = [node for tensor in tensors if (node := tensor._node) is not None]
    seen: set[Node] = set()
    while todo:
        node = todo.pop()
        if node.uses > 1:
            if node in seen:
                continue
            seen.add(node)
        if type(node) is Entrance:
            if node.running:
                return True
            if not node.linked:
                continue
        elif for_leaves and type(node) is Version:
            return True
        todo += node.parents
    return False


def snapshot(value: Any, path: str) -> Tensor:
    """A tensor that nobody else can write to, with the graph of `value` if that has one."""
    if isinstance(value, Tensor):
        return alias(value)
    try:
        refuse_own_arithmetic([type(value)])
        return Tensor(value)
    except TypeError as error:
        if isinstance(value, np.ndarray):
            raise TypeError(f"{path}: {error}") from None
        raise TypeError(
            f"{path} must be a number, an array or a tensor, or a dict, list or tuple of those, "
            f"but is {value!r:.60}."
        ) from None


def directions(tree: Any, path: str, like: Any, owners: Sequence[Tensor]) -> list[Tensor]:
    """Check tangents or cotangents against the tree `like`, whose items are `owners`."""
    found = []
    for (where, value), owner in zip(trees.aligned(like, tree, path), owners, strict=True):
        direction = snapshot(value, where)
        if direction.shape != owner.shape:
            raise GradientShapeError(
                f"{where} must have shape {owner.shape}, like the value that it belongs to, but "
                f"has shape {direction.shape}."
            )
        if direction.dtype.kind == "c" and owner.dtype.kind != "c":
            raise TypeError(
                f"{where} is complex, but belongs to a real value. Pass its real part, or make "
                "that value complex."
            )
        found.append(direction)
    return found


def release(tensor: Tensor, recorded: bool, as_tensor: bool) -> Any:
    """A result as the caller gets it: still recorded, a constant tensor, or an array to keep."""
    if recorded:
        return as_value(tensor)
    if as_tensor or is_tracing():  # an array would hide the value from `jit` and `vmap`
        return tensor.detach()
    return np.array(array_of(tensor))[()]


class _Request(NamedTuple):
    outputs: Sequence[Tensor]
    inputs: Sequence[Tensor]
    seeds: Sequence[Any]
    record: bool
    interpreter: Interpreter | None = None  # to make the call under, instead of the task's


# A transform is written once, as a generator of the calls that it needs. Either driver runs it.
Passes: TypeAlias = Generator[_Request, tuple[Any, ...], T]


def pull(
    outputs: Sequence[Tensor], seeds: Sequence[Any], inputs: Sequence[Tensor], record: bool
) -> Passes[list[Tensor]]:
    """The gradient of each input, which is zero if the outputs do not depend on it."""
    roots = [pair for pair in zip(outputs, seeds, strict=True) if pair[0].requires_grad]
    grads: Sequence[Tensor | None] = [None] * len(inputs)
    if roots and inputs:
        grads = yield _Request([y for y, _ in roots], inputs, [seed for _, seed in roots], record)
    return [
        wrap(np.zeros(x.shape, x.dtype)) if found is None else found
        for x, found in zip(inputs, grads, strict=True)
    ]


def under(interpreter: Interpreter, steps: Passes[T]) -> Passes[T]:
    """`steps`, with its calls made under an interpreter."""
    answer: Any = None
    while True:
        try:
            request = steps.send(answer)
        except StopIteration as stop:
            result: T = stop.value
            return result
        answer = yield request._replace(interpreter=interpreter)


def drive_sync(steps: Passes[T]) -> T:
    answer: Any = None
    while True:
        try:
            request = steps.send(answer)
        except StopIteration as stop:
            result: T = stop.value
            return result
        answer = _answer(request)


async def drive(steps: Passes[T]) -> T:
    answer: Any = None
    while True:
        try:
            request = steps.send(answer)
        except StopIteration as stop:
            result: T = stop.value
            return result
        if request.interpreter is None:
            answer = await _call(grad, request)
        else:  # such a call runs its ops on the spot, and would hold the loop
            answer = await compute(_answer, request)


def _answer(request: _Request) -> Any:
    if request.interpreter is None:
        return _call(grad_sync, request)
    with interpreting(request.interpreter):
        return _call(grad_sync, request)


def _call(function: Callable[..., T], request: _Request) -> T:
    # The graph is retained: whatever the function returned or stored may still lead into it.
    outputs, inputs, seeds, record, _ = request
    return function(
        outputs, inputs, seeds, retain_graph=True, create_graph=record, allow_unused=True
    )
