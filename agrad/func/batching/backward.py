"""One node of a call under `vmap`, in the two cases where its rules do not run op by op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad.engine.backward.gradients import conform
from agrad.func import trees
from agrad.func.batching.each import Loop
from agrad.graph import costs
from agrad.graph.batched import Batched
from agrad.graph.interpreter import Interpreter, RunRules
from agrad.graph.kernels import run_kernel
from agrad.graph.node import Bundle, Node, Rules
from agrad.graph.value import wrap
from agrad.modes import MODE
from agrad.primitives.batching import aligned
from agrad.primitives.bound_rules import BoundRules


def apply_to_stacks(
    level: Interpreter, node: Node, grad: Any, saved: Any, receivers: Sequence[Node | None]
) -> list[Any] | None:
    """A fast path: elementwise rules on whole stacks, as plain arrays. Or None."""
    bound, mode = node.op, MODE.get()
    if mode.enabled or type(bound) is not BoundRules or not bound.op.elementwise:
        return None
    if bound.shapes or bound.stash is not None or node.dtype is None:
        return None
    values = [getattr(grad, "_array", grad), *([saved] if bound.single else saved)]
    shared, size = type(values[0]) is not Batched, 0
    for place, x in enumerate(values):
        if type(x) is Batched:
            if x.level is not level:
                return None
            values[place], size = aligned(x, len(node.shape)), len(x.stack)
    if not size:
        return None
    given = np.broadcast_to(values[0], (size, *node.shape)) if shared else values[0]
    saved = values[1] if bound.single else values[1:]
    parts: list[Any] = []
    for rule, receiver in zip(bound.rules, receivers, strict=True):
        if receiver is None:
            parts.append(None)
            continue
        if mode.runner is None:
            stack = rule(given, saved)
        else:
            cost = (node.cost / len(receivers) - costs.NODE) * size + costs.NODE
            stack = run_kernel(bound.name, cost, rule, given, saved)
        part = Batched(getattr(stack, "_array", stack), level)
        fits = part.shape == receiver.shape and part.dtype == receiver.dtype
        parts.append(wrap(part) if fits else conform(wrap(part), receiver))
    return parts


def apply_to_each(
    level: Interpreter,
    size: int,
    node: Node,
    grad: Any,
    saved: Any,
    receivers: Sequence[Node | None],
    run: RunRules,
) -> list[Any]:
    """For rules that branch on values, as those of `eigh` do where eigenvalues are equal."""
    if node.op.lift is not None:
        saved = node.op.lift(node, saved)
    saved = trees.mapped(lambda x: wrap(x) if type(x) is Batched else x, saved)
    lifted = Node(Rules(node.op.name, node.op.rules), (), None, node.shape, node.dtype, node.cost)

    def one(grad: Any, saved: Any) -> list[Any]:
        if isinstance(grad, dict):
            parts, grad = grad, Bundle(0, None)
            grad.parts = parts
        return Interpreter.apply_rules(level, lifted, grad, saved, receivers, run)

    loop = Loop(level, size, f"the backward of `{node.op.name}`")
    parts: list[Any] = loop.run(one, grad.parts if type(grad) is Bundle else grad, saved)
    return parts
