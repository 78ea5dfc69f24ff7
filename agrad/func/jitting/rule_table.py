"""A recorded graph's rules as steps, for one choice of outputs and of wanted inputs.

Note [Late repairs]. An elementwise rule looks for NaN in its result, to repair it where the
gradient was zero (Note [Zero gradients]). On small arrays that takes as long as the rule. Plain
arithmetic never loses a NaN, though. So a *quick* table looks only once, where a run of it ends,
and in the rare case that it finds one, the *careful* table starts again from the top.

Note [Late sums]. Where a single number scales a vector, as a rate does in a solver, each use has to
sum its gradient over that vector. A quick table stacks those of all the uses, and sums them in one
call, which gives each row the bits that it would have alone.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from agrad.func.jitting.recorded_graph import Edge, RecordedGraph
from agrad.func.jitting.rule_steps import add_rule
from agrad.func.jitting.steps import Builder, Slot, segments
from agrad.graph import costs
from agrad.graph.node import Node, Shape, Terms
from agrad.graph.patches import PATCHED_FROM, for_rules
from agrad.primitives.bound_rules import BoundRules

_KEEP_NAN = frozenset(
    {
        *(np.add, np.subtract, np.negative, np.multiply, np.divide, np.square, np.sqrt),
        *(np.exp, np.log, np.sin, np.cos, np.tanh),
    }
)


class FoundNaN(BaseException):
    """See Note [Late repairs]. It is no error, so it gets no note."""


class RuleTable:
    """The steps from the gradients of the `used` roots to those of the `wanted` edges.

    Attributes:
        initial: What its own slots hold at first. They follow those of the forward.
        seeds: The slot for each used root's gradient.
        parts: The slot of each edge's gradient, if it gets one.
        quick: It may raise `FoundNaN`.
    """

    def __init__(
        self,
        graph: RecordedGraph,
        first_slot: int,
        used: Sequence[int],
        wanted: Sequence[bool],
        careful: bool,
    ) -> None:
        builder = self._builder = Builder(first_slot)
        # Starting again needs the saved values kept, which only small ones are worth.
        small = (_size(x) < PATCHED_FROM and x.cost < costs.HEAVY / 8 for x in graph.plan.nodes)
        self.quick = not careful and all(small)
        self._unchecked: set[Slot] = set()
        self.seeds = [builder.new_slot() for _ in used]
        grads = {graph.roots[i]: seed for i, seed in zip(used, self.seeds, strict=True)}
        edge_of = {use: edge for edge in graph.edges for use in edge.uses}
        terms: dict[Edge, list[Slot]] = {}
        needed = _needed(graph, wanted)
        summed_late = _summed_late(graph) if self.quick else {}

        # Going down the positions, and through each node's operands from the first, meets a node's
        # gradients from the highest edge number down. So each is added as it comes.
        for position in reversed(range(len(graph.plan.nodes))):
            node = graph.plan.nodes[position]
            edges = [(i, x) for i, x in enumerate(graph.edges_from(position)) if x[0] in needed]
            if node not in grads or not edges:
                continue
            likes = {i: node if edge_of.get(use) in summed_late else x for i, (use, x) in edges}
            parts = self._add_rules(graph, node, grads[node], likes)
            for (_, (use, parent)), part in zip(edges, parts, strict=True):
                if (edge := edge_of.get(use)) is None:
                    grads[parent] = (
                        self._sum(grads[parent], part, parent) if parent in grads else part
                    )
                elif edge.summed and edge in terms:
                    terms[edge] = [self._sum(terms[edge][0], part, parent)]
                else:
                    terms.setdefault(edge, []).append(part)

        self.parts = [
            self._result(terms[edge], summed_late.get(edge)) if edge in terms else None
            for edge in graph.edges
        ]
        kept = {slot for slot in self.parts if slot is not None}
        self.initial = builder.initial
        self.segments = segments(builder.steps, kept, {*graph.saved_slots, *self.seeds})

    def _add_rules(
        self, graph: RecordedGraph, node: Node, grad: Slot, likes: dict[int, Node]
    ) -> list[Slot]:
        """`likes` has, for each operand that needs a gradient, a node of that gradient's shape."""
        builder, op = self._builder, node.op
        bound = _plain_arithmetic(node) if self.quick else None
        late = bound is not None
        if _size(node) >= PATCHED_FROM:
            grad = builder.add(for_rules, grad, builder.new_slot(op))
        if not late and grad in self._unchecked:
            builder.add(_check, grad)
        parts = []
        for index, like in likes.items():
            fields: dict[str, Any] = {"repaired": not late, "line": graph.lines[node]}
            part = add_rule(builder, node, node.saved, index, grad, like, **fields)
            if bound is not None and (bound.repairs or grad in self._unchecked):
                self._unchecked.add(part)
            parts.append(part)
        return parts

    def _sum(self, total: Slot, part: Slot, like: Node) -> Slot:
        slot = self._builder.add(operator.add, total, part, cost=_size(like) * costs.ELEMENT)
        if total in self._unchecked or part in self._unchecked:
            self._unchecked.add(slot)
        return slot

    def _result(self, terms: list[Slot], late_shape: Shape | None) -> int:
        builder, unchecked = self._builder, [term for term in terms if term in self._unchecked]
        if late_shape is not None:
            rows = builder.add(_sum_each, builder.new_slot(late_shape), *terms)
            if unchecked:
                builder.add(_check, rows)
            return int(builder.add(Terms, rows))
        if unchecked:
            builder.add(_check_all if len(unchecked) > 1 else _check, *unchecked)
        return int(terms[0] if len(terms) == 1 else builder.add(Terms, builder.slot_of(terms)))


def _plain_arithmetic(node: Node) -> BoundRules | None:
    """The node's rules, if they are of the kind that never loses a NaN."""
    op = node.op
    is_plain = isinstance(op, BoundRules) and op.declared is not None and op.op.forward in _KEEP_NAN
    return cast(BoundRules, op) if is_plain else None


def _summed_late(graph: RecordedGraph) -> dict[Edge, Shape]:
    """The edges of Note [Late sums], each with the shape of its input."""
    shapes: dict[int, tuple[Shape, Shape]] = {}  # by use: the vector's and the number's
    for position, node in enumerate(graph.plan.nodes):
        is_vector = len(node.shape) == 1 and node.shape[0] > 1 and node.dtype.char in "fd"
        if is_vector and _plain_arithmetic(node) is not None:
            for use, parent in graph.edges_from(position):
                if _size(parent) == 1 and parent.dtype == node.dtype:
                    shapes[use] = node.shape, parent.shape
    return {
        edge: shapes[edge.uses[0]][1]
        for edge in graph.edges
        if len(edge.uses) > 1
        and not edge.summed
        and all(use in shapes and shapes[use] == shapes[edge.uses[0]] for use in edge.uses)
        and len(edge.uses) * shapes[edge.uses[0]][0][0] * costs.ELEMENT < costs.HEAVY
    }


def _sum_each(shape: Shape, *vectors: Any) -> Any:
    return np.add.reduce(np.array(vectors), 1).reshape(-1, *shape)


def _size(node: Node) -> int:
    return math.prod(node.shape)


def _needed(graph: RecordedGraph, wanted: Sequence[bool]) -> set[int]:
    """The edges of the recorded plan that lead to an input whose gradient is wanted."""
    pairs = zip(graph.edges, wanted, strict=True)
    edges = {use for edge, is_wanted in pairs if is_wanted for use in edge.uses}
    nodes: set[Node] = set()
    for position, node in enumerate(graph.plan.nodes):
        for edge, parent in graph.edges_from(position):
            if edge in edges or parent in nodes:
                edges.add(edge)
                nodes.add(node)
    return edges


def _check(grad: Any) -> None:
    if grad.size and (top := grad.item(grad.argmax())) != top:  # argmax finds a NaN, if any
        raise FoundNaN


def _check_all(*grads: Any) -> None:
    _check(np.array(grads))
