"""Nodes: one recorded op each, with what its rules need and the nodes that made its operands."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from agrad.forks import GRAPH_LOCK
from agrad.graph import costs

if TYPE_CHECKING:
    from agrad.graph.leaf import Leaf

Shape = tuple[int, ...]
Rule = Callable[[Any, Any], Any]  # (the output's gradient, the saved values) -> a parent's gradient


class Rules:
    """How to go backward through a node: one rule per parent. Many nodes share one of these."""

    __slots__ = ("frees", "lift", "name", "rules", "takes_patches")

    def __init__(
        self,
        name: str,
        rules: tuple[Rule, ...] = (),
        frees: bool = False,
        lift: Callable[[Node, Any], Any] | None = None,
    ) -> None:
        self.name = name
        self.rules = rules
        self.frees = frees  # whether a call that does not retain the graph drops the saved values
        self.lift = lift  # for create_graph: turns saved arrays back into recorded tensors
        self.takes_patches = False  # whether the rules take a `Patched`: see Note [Patches]


class Extras:
    """What few nodes have. A node that has any of it leaves the engine's tight loop."""

    __slots__ = ("__weakref__", "hooks", "origin", "retained")

    def __init__(self) -> None:
        self.hooks: dict[object, Callable[..., Any]] = {}
        self.retained: Leaf | None = None  # where retain_grad() keeps this node's gradient
        self.origin: tuple[str, int] | None = None  # in debug mode, the line of the forward


class Node:
    """One recorded op. It points only at its parents, so a graph has no cycles.

    Its parents are the nodes of the operands that require grad, in order. They are not kept as one
    tuple: a second object per op would double the work that the cycle collector does on a graph.
    """

    __slots__ = (
        "cost",
        "dtype",
        "extras",
        "first",
        "op",
        "rest",
        "saved",
        "second",
        "shape",
        "stacked",
        "uses",
    )
    stacked: Any  # only set under `vmap`: see Note [Two graphs]

    def __init__(
        self,
        op: Rules,
        parents: tuple[Node, ...],
        saved: Any,
        shape: Shape,
        dtype: Any,
        cost: float,
    ) -> None:
        self.op = op
        self.first = parents[0] if parents else None
        self.second = parents[1] if len(parents) > 1 else None
        self.rest = parents[2:]
        self.saved = saved  # None once freed
        self.shape = shape
        self.dtype = dtype
        self.cost = cost
        self.extras: Extras | None = None
        # A walk can meet a node twice only if it was used twice. It need not remember the others,
        # which spares a long chain a huge dictionary, and the loop the stall of resizing it.
        self.uses = 0
        for parent in parents:
            parent.uses += 1

    @property
    def parents(self) -> tuple[Node, ...]:
        if self.first is None:
            return ()
        return (self.first,) if self.second is None else (self.first, self.second, *self.rest)

    def ensure_extras(self) -> Extras:
        with GRAPH_LOCK:
            if self.extras is None:
                self.extras = Extras()
            return self.extras


class Bundle:
    """The gradient of a node with several outputs: those of the outputs that have one."""

    __slots__ = ("parts",)
    shape, dtype, size = (), None, 0  # as the engine expects of any gradient

    def __init__(self, position: int, grad: Any) -> None:
        self.parts = {position: grad}

    def __add__(self, other: Bundle) -> Bundle:
        for position, grad in other.parts.items():  # in place: a bundle belongs to one call
            known = self.parts.get(position)
            self.parts[position] = grad if known is None else known + grad
        return self


class Terms:
    """Several small gradients on one edge, which are added one by one, as if each had its own."""

    __slots__ = ("_terms",)

    def __init__(self, terms: Any) -> None:
        """`terms` is a list, or one array that has them along its first axis."""
        self._terms = terms

    def added_to(self, total: Any) -> Any:
        terms = self._terms
        if type(terms) is not np.ndarray:
            return functools.reduce(operator.add, terms if total is None else [total, *terms])
        if total is not None:
            terms = np.concatenate([total[None], terms])
        return np.add.accumulate(terms)[-1].copy()  # in order, where `reduce` would add in pairs


class Output(Node):
    """One output of a `MultiOutputNode`. Hooks and `grad()` see this as any other node."""

    __slots__ = ("__weakref__",)


_OUTPUT = Rules("output", (lambda grad, position: Bundle(position, grad),))
# For a result of a `jit` replay that its other results use too, inside the one node.
PARTIAL_OUTPUT = Rules("output", _OUTPUT.rules)


def refuse_partial(node: Node) -> None:
    """Raise unless the gradient that reaches this node is all of its tensor's."""
    if node.op is PARTIAL_OUTPUT:
        raise RuntimeError(
            "this tensor is a result of a jit function that also computes other results from it. A "
            "replay is one node, so its gradient would lack what comes through those. Split the "
            "function at this tensor, and apply jit to each part."
        )


class MultiOutputNode(Node):
    """A node with several outputs."""

    __slots__ = ("__weakref__", "_outputs")

    def __init__(self, op: Rules, parents: tuple[Node, ...], saved: Any, cost: float) -> None:
        super().__init__(op, parents, saved, Bundle.shape, Bundle.dtype, cost)
        self._outputs: dict[int, weakref.ref[Output]] = {}

    def output(self, position: int, array: Any) -> Node:
        """The node of one output: the same one for as long as anybody can tell."""
        known = self._outputs.get(position)
        node = None if known is None else known()
        if node is None:
            node = Output(_OUTPUT, (self,), position, array.shape, array.dtype, costs.NODE)
            self._outputs[position] = weakref.ref(node)
        return node
