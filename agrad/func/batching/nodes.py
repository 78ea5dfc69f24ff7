"""The two graphs of a `vmap`, and the links between them.

Note [Two graphs]. An op on batched tensors is recorded twice. The ops that compute its stack make
the *stacked* graph, which a call outside the `vmap` goes through as through any other. The op
itself makes a node of the *example's* graph, with one example's shapes, for calls inside. That
node's `stacked` is its counterpart. The link is on the node and not on the value, so that whatever
cuts a tensor from one graph, such as `detach`, cuts it from both.

`stacked` is None if the stack needs no graph. A node whose value is shared is in both graphs, and
has no `stacked`, or has the `vmap`'s level there to say the same.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from agrad.errors import NotDifferentiableError
from agrad.func.levels import Entrance
from agrad.graph import costs
from agrad.graph.batched import Batched, BatchingError
from agrad.graph.leaf import Version
from agrad.graph.node import Node, Output, Rules


def _refuse_to_leave(grad: Any, saved: Any) -> NoReturn:
    raise BatchingError(
        "a call inside ag.func.vmap cannot reach the tensor that the examples were taken from. "
        "Use ag.func.grad there, or call backward() on what vmap returns."
    )


def _refuse_to_enter(grad: Any, name: str) -> NoReturn:
    raise NotDifferentiableError(
        f"agrad cannot differentiate `{name}` from outside the ag.func.vmap that ran it. Pass "
        "batched tensors to a Function as arguments, and not through a closure."
    )


_EXAMPLE = Rules("example", (_refuse_to_leave,))
_UNLINKED = Rules("vmap", (_refuse_to_enter,))
_SAME = Rules("argument", (lambda grad, saved: grad,))


def example_node(stacked: Node, value: Batched) -> Node:
    """Where an argument that requires grad enters the example's graph."""
    node = Node(_EXAMPLE, (stacked,), (), value.shape, value.dtype, costs.NODE)
    node.stacked = stacked
    return node


def link(result: Any, stacks: Any) -> None:
    """Give the node of an op's result, a tensor or a tuple, the nodes of its stacks."""
    if not isinstance(result, tuple):
        if result._node is not None:
            result._node.stacked = getattr(stacks, "_node", None)
        return
    nodes = [getattr(stack, "_node", None) for stack in stacks]
    for tensor, node in zip(result, nodes, strict=True):
        if tensor._node is not None:
            tensor._node.stacked = node
            tensor._node.first.stacked = nodes  # an `Output` that has died may be made again


def all_inside(nodes: Iterable[Node | None], level: object) -> bool:
    """Whether no call outside a `vmap` can want a gradient through these nodes.

    That is the case of `vmap(grad(f))`, where every node leads to the variables of `grad` alone.
    """
    for node in nodes:
        while type(node) is Entrance and node.interpreter is level:
            node = node.first if node.linked else None
        if node is not None:
            stacked = getattr(node, "stacked", node)
            if stacked is not None and stacked is not level:
                return False
    return True


def mark_if_inside(result: Any, parents: Iterable[Node | None], level: object) -> None:
    """Let `all_inside` know of a result that all the examples share, such as `weight.T`."""
    node = getattr(result, "_node", None)
    if node is not None and all_inside(parents, level):
        node.stacked = level


def stacked_node(node: Node, stack: Any) -> Node | None:
    """The counterpart of the node of a batched tensor, whose examples are `stack`."""
    found: Node | None = getattr(node, "stacked", None)
    if hasattr(node, "stacked"):
        return found if isinstance(found, Node) else None
    parent: Any = node.first
    if type(node) is Output and hasattr(parent, "stacked"):
        found = parent.stacked[node.saved]
    elif type(node) is Version:  # a leaf that was made inside
        found = None
    elif type(node) is Entrance:
        source = stacked_node(parent, stack)
        found = source and Node(_SAME, (source,), (), stack.shape, stack.dtype, costs.NODE)
    else:  # no op made it, so it has no counterpart, and a gradient must not pass for zero
        return Node(_UNLINKED, (node,), node.op.name, stack.shape, stack.dtype, costs.NODE)
    node.stacked = found
    return found


def hooked_nodes(outputs: Iterable[Node]) -> Iterator[Node]:
    """The nodes behind `outputs` that have both hooks and a counterpart."""
    todo, seen = list(outputs), set()
    while todo:
        node = todo.pop()
        if node in seen or not (hasattr(node, "stacked") or type(node) is Output):
            continue
        seen.add(node)
        counterpart = getattr(node, "stacked", None)
        if node.extras is not None and node.extras.hooks and isinstance(counterpart, Node):
            yield node
        if node.op is not _EXAMPLE:
            todo += node.parents
