"""Gradients on their way through a plan: the slots where they meet, and the tight loop."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from typing import Any

from agrad.engine.backward.gradients import conform
from agrad.engine.backward.plan import UNNEEDED, Plan
from agrad.engine.backward.replays import Replays
from agrad.graph import costs
from agrad.graph.node import Node, Terms
from agrad.graph.patches import Patched, elements_to_add, for_rules
from agrad.graph.value import wrap
from agrad.modes import MODE

_LARGE = costs.HEAVY / costs.ELEMENT  # elements from which a sum is a job for the pool
_TRIM_FROM = 4096  # nodes


class Flow:
    """Which nodes are ready, and the gradient that each has so far. None is a zero gradient."""

    def __init__(self, plan: Plan, create_graph: bool) -> None:
        self.plan = plan
        self.ready: list[int] = []  # a heap of negated positions, so plan order comes first
        self.large_sums: list[int] = []  # positions whose next addition is too heavy to do here
        self.results: dict[Node, Any] = {}
        self.spent: list[Node] = []  # nodes that have run and hold values that could be freed
        self.replays = Replays(plan, self.ready) if plan.dropped else None
        self._create_graph = create_graph
        self._grads = plan.grads
        self._early: dict[tuple[int, int], Any] = {}  # by position and edge number

    def run_light(self, budget: float, heavy: float) -> float:
        """Run ready nodes until the budget is used or the next is no light built-in op.

        This is `take`, `apply_rules` and `pass_on` in one loop, for the nodes that most graphs
        are made of. Returns the cost of what ran.
        """
        plan, ready, grads, spent = self.plan, self.ready, self._grads, self.spent
        nodes, pins, stops, wanted = plan.nodes, plan.saved, plan.edge_stops, plan.wanted
        targets, edge_numbers, next_edge = plan.targets, plan.edge_numbers, plan.next_edge
        create_graph, early, used = self._create_graph, self._early, 0.0
        dropped = plan.dropped
        position, handed = 0, None  # down a chain, a gradient skips the heap and its slot
        try:
            while handed is not None or ready:
                if handed is None:
                    position = -heappop(ready)
                    grad, grads[position] = grads[position], None
                else:
                    position, grad, handed = position - 1, handed, None
                node = nodes[position]
                cost = self.cost_of(node) if create_graph else node.cost
                if patched := type(grad) is Patched:
                    cost += grad.cost
                if (
                    node.extras is not None
                    or cost >= heavy
                    or grad is None
                    or used >= budget
                    or (dropped and position in dropped)
                ):
                    grads[position] = grad
                    heappush(ready, -position)
                    break
                used += cost
                saved = pins[position]
                nodes[position] = pins[position] = None
                if patched:
                    grad = grad.own() if position in wanted else for_rules(grad, node.op)
                if position in wanted:
                    self.results[node] = grad
                    if saved is None:
                        continue
                op = node.op
                if op.frees:
                    spent.append(node)
                if create_graph and op.lift is not None:
                    saved = op.lift(node, saved)
                edge = stops[position]
                for rule in op.rules:
                    edge -= 1
                    target = targets[edge]
                    if target < 0:
                        continue
                    part, parent = rule(grad, saved), nodes[target]
                    if part.shape != parent.shape or part.dtype is not parent.dtype:
                        part = conform(part, parent)
                    number, total = next_edge[target], grads[target]
                    if number == 1 and total is None:  # the parent's only gradient
                        if target == position - 1:
                            handed = part
                        else:
                            grads[target] = part
                            heappush(ready, -target)
                    elif number == edge_numbers[edge] > 1 and not early and part.size < _LARGE:
                        # It is next in order, small, and not the last.
                        grads[target] = part if total is None else total + part
                        next_edge[target] = number - 1
                    else:
                        self.deliver(target, edge_numbers[edge], part)
                        if self.large_sums:
                            budget = 0  # stop after this node, so that the sum can begin
        except Exception as error:
            error.add_note(f"Raised in the backward of `{node.op.name}`.")
            raise
        return used

    def run_traced(self, budget: float) -> float:
        """`run_light` for a call whose gradients are tensors, and whose rules run on the spot."""
        plan, ready, targets, used = self.plan, self.ready, self.plan.targets, 0.0
        while ready and used < budget and not self.large_sums:
            position = -ready[0]
            node, grad, saved = plan.nodes[position], self._grads[position], plan.saved[position]
            if node.extras is not None or grad is None or type(grad) is Patched:
                break
            if position in plan.dropped:
                break
            heappop(ready)
            plan.nodes[position] = self._grads[position] = plan.saved[position] = None
            used += node.cost
            if position in plan.wanted:
                self.results[node] = grad
            if saved is not None:
                if node.op.frees:
                    self.spent.append(node)
                end = plan.edge_stops[position]
                edges = range(end - 1, end - 1 - len(node.op.rules), -1)
                receivers = [None if targets[e] < 0 else plan.nodes[targets[e]] for e in edges]
                parts = self.apply_rules(node, grad, saved, receivers)
                for edge, part in zip(edges, parts, strict=True):
                    if targets[edge] >= 0:
                        self.deliver(targets[edge], plan.edge_numbers[edge], part)
        return used

    def cost_of(self, node: Node) -> float:
        """A recorded gradient cannot be a patch, so there a row's write costs the whole array."""
        whole = self._create_graph and node.op.takes_patches
        return max(node.cost, math.prod(node.shape) * costs.ELEMENT) if whole else node.cost

    def take(self, shuffle: random.Random | None) -> tuple[int, Node, Any, Any] | None:
        """Remove the next ready node: its position, itself, its gradient and its saved values.

        Gives None if that node must first wait for a replay.
        """
        ready, plan = self.ready, self.plan
        if shuffle is None:
            position = -heappop(ready)
        else:
            position = -ready.pop(shuffle.randrange(len(ready)))
            heapify(ready)
        if self.replays is not None and position in plan.dropped:
            if self._grads[position] is not None:
                self.replays.park(position)
                return None
            del plan.dropped[position]  # no rule will run
        taken = position, plan.nodes[position], self._grads[position], plan.saved[position]
        plan.nodes[position] = self._grads[position] = plan.saved[position] = None
        return taken

    @property
    def needs_replay(self) -> bool:
        return self.replays is not None and bool(self.replays.parked)

    def take_spent(self) -> list[Node]:
        spent, self.spent = self.spent, []
        return spent

    def receivers(self, position: int, node: Node) -> list[Node | None]:
        """For each of a node's parents, the planned node that needs its gradient, if any."""
        end, plan = self.plan.edge_stops[position], self.plan
        targets = plan.targets[end - len(node.parents) : end]
        return [None if target == UNNEEDED else plan.nodes[target] for target in reversed(targets)]

    def apply_rules(
        self, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
    ) -> list[Any]:
        """A built-in op's gradients. It changes nothing shared, so any thread may run it."""
        try:
            interpreter = MODE.get().interpreter
            if interpreter is not None and interpreter.tracing:
                return interpreter.apply_rules(node, grad, saved, receivers, _apply_to_tensors)
            if self._create_graph and node.op.lift is not None:
                saved = node.op.lift(node, saved)
            return run_rules(node, grad, saved, receivers)
        except Exception as error:
            error.add_note(f"Raised in the backward of `{node.op.name}`.")
            raise

    def pass_on(self, position: int, parts: Sequence[Any]) -> None:
        """Deliver a node's gradients to its parents."""
        plan = self.plan
        for edge, part in zip(range(plan.edge_stops[position] - 1, -1, -1), parts, strict=False):
            if plan.targets[edge] != UNNEEDED:
                self.deliver(plan.targets[edge], plan.edge_numbers[edge], part)

    def deliver(self, position: int, number: int, part: Any) -> None:
        """Add a part to a node's gradient, or keep it until it is next. See Note [Slot order]."""
        next_edge, early = self.plan.next_edge, self._early
        if number != next_edge[position]:
            early[position, number] = part
            return
        total = self._grads[position]
        while True:
            if type(part) is Terms:
                total = part.added_to(total)
            elif total is None:
                total = part
            elif part is not None:
                if part.size >= _LARGE and elements_to_add(total, part) >= _LARGE:
                    early[position, number] = part
                    self.large_sums.append(position)
                    break
                total = total + part
            number -= 1
            if not early or (position, number) not in early:
                break
            part = early.pop((position, number))
        self._grads[position], next_edge[position] = total, number
        if not number:
            heappush(self.ready, -position)

    def begin_sum(self, position: int) -> tuple[list[Any], int]:
        """The terms of a large sum that are here and in order, and the last one's edge number."""
        terms, number = [self._grads[position]], self.plan.next_edge[position]
        while (position, number) in self._early:
            terms.append(self._early.pop((position, number)))
            number -= 1
        return [term for term in terms if term is not None], number + 1

    def end_sum(self, position: int, last_number: int, total: Any) -> None:
        self._grads[position], self.plan.next_edge[position] = None, last_number
        self.deliver(position, last_number, total)

    def trim(self) -> None:
        """With no visit suspended, drop finished nodes: freeing a huge plan at once is a stall."""
        if len(self._grads) < _TRIM_FROM or self.large_sums or self.needs_replay or not self.ready:
            return
        plan, size = self.plan, 1 - self.ready[0]
        del (
            plan.targets[plan.edge_stops[size - 1] :],
            plan.edge_numbers[plan.edge_stops[size - 1] :],
        )
        for table in (plan.nodes, plan.saved, plan.edge_stops, plan.next_edge, self._grads):
            del table[size:]


def run_rules(node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]) -> list[Any]:
    """The gradient of each parent that has a receiver."""
    return [
        None if receiver is None else conform(rule(grad, saved), receiver)
        for rule, receiver in zip(node.op.rules, receivers, strict=True)
    ]


def _apply_to_tensors(
    node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
) -> list[Any]:
    """Apply the rules so that the task's interpreter sees all that they do to followed values."""
    interpreter = MODE.get().interpreter

    def followed(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(followed, value))
        return wrap(value) if interpreter is not None and interpreter.follows(value) else value

    if node.op.lift is not None:
        saved = node.op.lift(node, saved)
    return run_rules(node, grad, followed(saved), receivers)
