"""The general way through one node: hooks, user code, the pool. Each is a small generator."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Generator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from agrad.engine.backward.gradients import (
    accept,
    is_independent,
    refuse_second_derivative,
    watch_for_reads,
)
from agrad.engine.drivers.requests import InnerCall, Kernel, UserCode
from agrad.engine.instruments import Span
from agrad.graph import costs
from agrad.graph.leaf import Leaf
from agrad.graph.node import Node, Rules
from agrad.graph.partial_sums import add_in_order
from agrad.graph.patches import Patched, for_rules
from agrad.graph.scalars import as_buffer
from agrad.graph.value import as_value

if TYPE_CHECKING:
    from agrad.engine.backward.call import Call
    from agrad.engine.backward.flow import Flow
    from agrad.engine.backward.replays import Replays


class Spend(NamedTuple):
    """Count light work that a visit has done itself. If that uses up the slice, it waits."""

    cost: float


# A generator that yields what it needs done, and is sent each answer.
Steps = Generator[UserCode | Kernel | InnerCall | Spend, Any, Any]


class Visit:
    """A piece of a call that may be suspended. Calls that its user code starts nest under it."""

    __slots__ = ("_children", "call", "name", "position", "span", "steps")

    def __init__(
        self, call: Call, position: int, name: str, steps: Callable[..., Steps], args: Sequence[Any]
    ) -> None:
        """It runs `steps(visit, *args)`, for the node at this position in the call's plan."""
        self.call = call
        self.position = position
        self.name = name
        self.span: Span | None = None
        self._children = 0
        self.steps = steps(self, *args)

    @property
    def path(self) -> tuple[int, ...]:
        """Sorts visits, those of inner calls too, into the order of a run that never waits."""
        return (*self.call.path, -self.position)

    def count_child(self) -> int:
        """Number one more call that starts from here."""
        self._children += 1
        return self._children

    def abandon(self) -> None:
        """Drop the generator, which refers back to this visit and would keep both alive."""
        self.steps = None  # type: ignore[assignment]


class Procedure(Rules):
    """The backward of a node that is more than rules on arrays: a `Function`, for one."""

    __slots__ = ()
    frees_early = False  # it frees what was saved bit by bit, so nothing else may hold that

    @property
    def inner_nodes(self) -> Collection[Node] | None:
        """The built-in nodes that it stands for, or None if it runs the user's code."""
        return None

    def backward(
        self, visit: Visit, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
    ) -> Steps:
        """Yield what it needs, and return a conforming gradient, or None, for each parent."""
        raise NotImplementedError


def run_node(visit: Visit, flow: Flow, node: Node, grad: Any, saved: Any) -> Steps:
    """Run a node's hooks, then its rules, and pass its gradients on."""
    call, position = visit.call, visit.position
    hooked = node.extras is not None and bool(node.extras.hooks)
    if call.instruments and grad is not None and (hooked or saved is not None):
        visit.span = Span(visit.name, node.cost)
        for instrument in call.instruments:
            instrument.picked(call, visit.span)

    if type(grad) is Patched:  # see Note [Patches]
        array = yield Kernel(grad.cost, grad.own)
        kept = node.extras is not None and (hooked or node.extras.retained is not None)
        grad = array if kept or position in flow.plan.wanted else for_rules(grad, node.op)
    if grad is not None and node.extras is not None:
        owner = f"a leaf of shape {node.shape}" if type(node) is Leaf else f"`{visit.name}`"
        hooks, what = node.extras.hooks, f"a hook on the gradient of {owner}"
        for key, hook in hooks.copy().items():
            if key in hooks:  # an earlier hook may have removed it
                grad = yield from _run_hook(what, hook, grad, node, call.options.create_graph)
        if node.extras.retained is not None and call.transaction.retains:
            call.accumulate([(node.extras.retained, grad)])
    if grad is not None and position in flow.plan.wanted:
        flow.results[node] = grad

    if saved is not None:  # else the plan ends here, and no rule runs
        receivers = flow.receivers(position, node)
        if grad is None:
            parts = [None] * len(receivers)
        elif isinstance(node.op, Procedure):
            steps = node.op.backward(visit, node, grad, saved, receivers)
            if node.op.frees_early:
                flow.spent.append(node)
                saved = None
            parts = yield from steps
        else:
            parts = yield Kernel(flow.cost_of(node), flow.apply_rules, node, grad, saved, receivers)
        if grad is not None:
            for instrument in call.instruments:
                instrument.computed(call, node, grad, parts)
            if node.op.frees:
                flow.spent.append(node)
        flow.pass_on(position, parts)
    if visit.span is not None and not visit.span.timed:
        visit.span.end = time.perf_counter()


def _run_hook(what: str, hook: Any, grad: Any, node: Node, create_graph: bool) -> Steps:
    """A hook changes the gradient by returning another, or by writing to the one that it got."""
    given = as_buffer(as_value(grad))
    array = given._array
    if create_graph:
        watch_for_reads([given])
    changed = yield UserCode(what, hook, (given,))
    if changed is None and given._array is array:
        return grad
    source = f"the result of {what}"
    part = accept(given if changed is None else changed, node, source, create_graph)
    if not create_graph:
        return part
    return refuse_second_derivative(part, [grad], source, is_independent(changed, [given]))


def run_large_sum(visit: Visit, flow: Flow) -> Steps:
    """Add up, off the loop, large gradients that meet at a node."""
    terms, last_number = flow.begin_sum(visit.position)
    cost = max(costs.HEAVY, terms[0].size * (len(terms) - 1) * costs.ELEMENT)
    total = yield Kernel(cost, add_in_order, terms)
    flow.end_sum(visit.position, last_number, total)


def run_replay(visit: Visit, replays: Replays) -> Steps:
    """Compute again what one checkpoint's nodes had saved."""
    region, kernel = replays.begin()
    if visit.call.instruments:
        visit.span = Span(visit.name, kernel.cost)
        for instrument in visit.call.instruments:
            instrument.picked(visit.call, visit.span)
    replays.end(region, *(yield kernel))
