"""One node of a call under `vmap`, in the two cases where its rules do not run op by op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agrad.engine.backward.gradients import conform
from agrad.func import trees
from agrad.func.batching.each import Loop
from agrad.graph.batched import Batched
from agrad.graph.interpreter import Interpreter, RunRules
from agrad.graph.node import Bundle, Node, Rules
from agrad.graph.value import Value, wrap
from agrad.primitives.batching import aligned
from agrad.primitives.layout import Layout


def is_elementwise(node: Node) -> bool:
    """Whether the node's rules treat every element alike, and so may be given whole stacks."""
    layout = node.op
    return (
        type(layout) is Layout
        and layout.op.elementwise
        and not layout.shapes
        and layout.stash is None
        and node.dtype is not None
    )


def apply_to_stacks(
    level: Interpreter, node: Node, grad: Batched, saved: Any, receivers: Sequence[Node | None]
) -> list[Any]:
    """A fast path for elementwise rules: on plain arrays, when nobody needs to see their ops."""
    ndim = grad.ndim
    if type(saved) is tuple:
        saved = tuple([aligned(x, ndim) for x in saved])
    else:
        saved = aligned(saved, ndim)
    parts: list[Any] = []
    for rule, receiver in zip(node.op.rules, receivers, strict=True):
        if receiver is None:
            parts.append(None)
            continue
        stack = rule(grad.stack, saved)
        if isinstance(stack, Value):
            stack = stack._array
        part = Batched(stack, level)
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
