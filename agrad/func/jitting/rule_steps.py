"""One rule of one node as a step, with as little between the loop and NumPy as can be."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from agrad.func.jitting.steps import Builder, Slot
from agrad.graph import costs
from agrad.graph.node import Node
from agrad.primitives.bound_rules import BoundRules


def rule_cost(node: Node) -> float:
    return max(node.cost / len(node.op.rules) - costs.NODE, 0)


def add_rule(
    builder: Builder,
    node: Node,
    saved: Any,
    index: int,
    grad: Slot,
    like: Node,
    *,
    repaired: bool = True,
    **fields: Any,
) -> Slot:
    """The slot of the gradient of the operand `index`, which is shaped `like` that.

    `saved` is what the node saved, with slots in place of arrays. `fields` are those of `Step`.
    """
    op, errors = node.op, fields.get("errors")
    rule, values = op.rules[index], [saved]
    fits = (like.shape, like.dtype) == (node.shape, node.dtype)
    if isinstance(op, BoundRules) and op.declared is not None:
        if _passes_on(op, index) and fits:
            return grad
        if not (repaired and op.repairs):
            rule, places = op.declared[index]
            values = [saved if op.single else saved[place] for place in places]
            if op.op.forward is np.multiply:
                rule = operator.mul  # which spares the call of a Python function
    args = [builder.slot_of(value, errors) for value in values]
    # Plain arithmetic keeps the gradient's shape and dtype, so those need no check.
    checked = None if fits and not repaired else like
    return builder.add(
        rule, grad, *args, like=checked, name=op.name, cost=rule_cost(node), **fields
    )


def _passes_on(bound: BoundRules, index: int) -> bool:
    """Whether this rule gives the gradient as it is."""
    forward = bound.op.forward
    return forward is np.add or (forward is np.subtract and bound.recorded[index] == 0)
