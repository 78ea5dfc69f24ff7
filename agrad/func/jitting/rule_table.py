"""A recorded graph's rules as steps, for one choice of outputs and of wanted inputs.

Note [Late repairs]. An elementwise rule looks for NaN in its result, to repair it where the
gradient was zero (Note [Zero gradients]). On small arrays that takes as long as the rule. Plain
arithmetic never loses a NaN, though. So a *quick* table looks only once, where a run of it ends,
and in the rare case that it finds one, the *careful* table starts again from the top.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad.func.jitting.recorded_graph import Edge, RecordedGraph
from agrad.func.jitting.rule_steps import add_rule
from agrad.func.jitting.steps import Builder, Slot, segments
from agrad.graph import costs
from agrad.graph.node import Node, Terms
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

        # Going down the positions, and through each node's operands from the first, meets a node's
        # gradients from the highest edge number down. So each is added as it comes.
        for position in reversed(range(len(graph.plan.nodes))):
            node = graph.plan.nodes[position]
            edges = [(i, x) for i, x in enumerate(graph.edges_from(position)) if x[0] in needed]
            if node not in grads or not edges:
                continue
            parts = self._add_rules(graph, node, grads[node], [index for index, _ in edges])
            for (_, (use, parent)), part in zip(edges, parts, strict=True):
                if (edge := edge_of.get(use)) is None:
                    grads[parent] = (
                        self._sum(grads[parent], part, parent) if parent in grads else part
                    )
                elif edge.summed and edge in terms:
                    terms[edge] = [self._sum(terms[edge][0], part, parent)]
                else:
                    terms.setdefault(edge, []).append(part)

        self.parts = [self._result(terms[edge]) if edge in terms else None for edge in graph.edges]
        kept = {slot for slot in self.parts if slot is not None}
        self.initial = builder.initial
        self.segments = segments(builder.steps, kept, {*graph.saved_slots, *self.seeds})

    def _add_rules(
        self, graph: RecordedGraph, node: Node, grad: Slot, indices: list[int]
    ) -> list[Slot]:
        builder, op = self._builder, node.op
        bound = op if isinstance(op, BoundRules) and op.declared is not None else None
        late = self.quick and bound is not None and bound.op.forward in _KEEP_NAN
        if _size(node) >= PATCHED_FROM:
            grad = builder.add(for_rules, grad, builder.new_slot(op))
        if not late and grad in self._unchecked:
            builder.add(_check, grad)
        parts = []
        for index in indices:
            fields: dict[str, Any] = {"repaired": not late, "line": graph.lines[node]}
            part = add_rule(builder, node, node.saved, index, grad, node.parents[index], **fields)
            if late and bound is not None and (bound.repairs or grad in self._unchecked):
                self._unchecked.add(part)
            parts.append(part)
        return parts

    def _sum(self, total: Slot, part: Slot, like: Node) -> Slot:
        slot = self._builder.add(operator.add, total, part, cost=_size(like) * costs.ELEMENT)
        if total in self._unchecked or part in self._unchecked:
            self._unchecked.add(slot)
        return slot

    def _result(self, terms: list[Slot]) -> int:
        if unchecked := [term for term in terms if term in self._unchecked]:
            self._builder.add(_check_all if len(unchecked) > 1 else _check, *unchecked)
        return int(terms[0] if len(terms) == 1 else self._builder.add(Terms, *terms))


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
