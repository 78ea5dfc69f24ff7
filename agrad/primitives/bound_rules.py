"""From rules as they are declared, by argument name, to what a node stores and runs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from agrad.graph.node import Bundle, MultiOutputNode, Node, Rule, Rules
from agrad.graph.value import Value, plain, wrap

if TYPE_CHECKING:
    from agrad.primitives.op import Op

_FEW = 4096  # elements; up to here argmax finds a NaN sooner than max, even if it has to copy


def parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def bind(rule: Callable[..., Any], places: Sequence[int]) -> Rule:
    """A rule that finds its arguments at these places in the saved values."""
    match places:  # spelled out, because a call with * costs as much as a small multiplication
        case []:
            return lambda g, saved: rule(g)
        case [i]:
            return lambda g, saved: rule(g, saved[i])
        case [i, j]:
            return lambda g, saved: rule(g, saved[i], saved[j])
        case [i, j, k]:
            return lambda g, saved: rule(g, saved[i], saved[j], saved[k])
    return lambda g, saved: rule(g, *[saved[place] for place in places])


def repairing_zeros(rule: Rule) -> Rule:
    """Note [Zero gradients]. A gradient of exactly zero contributes zero, even through inf or NaN.

    Only the entries that came out NaN are repaired. Masking every zero would also erase the
    second derivatives that pass through them.
    """
    ndarray = np.ndarray

    def repaired(g: Any, saved: Any) -> Any:
        part = rule(g, saved)
        if type(part) is ndarray and 0 < part.size <= _FEW:
            top = part.item(part.argmax())  # NaN if any is
            if top == top:
                return part
        return repair_zeros(g, part)

    return repaired


def repair_zeros(g: Any, part: Any) -> Any:
    """`part`, with 0 where it is NaN and `g`, which broadcasts against it, is 0."""
    values = plain(part)
    if not values.size:
        return part
    if not isinstance(values, Value):  # a followed value may be NaN another time
        top = values.max() if values.ndim else values  # NaN if any is, in one fast pass
        if top == top:
            return part
    return np.where(np.isnan(values) & (plain(g) == 0), 0, part)


def conjugating(rule: Rule) -> Rule:
    """Note [Complex gradients]. As in PyTorch, a gradient is the conjugate Jacobian times `g`.

    The rule of a holomorphic op is written as for real numbers, and gets its conjugates here.
    """

    def conjugate(g: Any) -> Any:
        if isinstance(g, Bundle):
            g, parts = Bundle(0, None), g.parts
            g.parts = {position: np.conjugate(part) for position, part in parts.items()}
            return g
        return np.conjugate(g)

    return lambda g, saved: np.conjugate(rule(conjugate(g), saved))


def unbundling(rule: Callable[..., Any], outputs: int) -> Callable[..., Any]:
    """For an op with several outputs: `g` is a tuple, with None for those that were not used."""
    return lambda g, *args: rule(tuple(map(g.parts.get, range(outputs))), *args)


class BoundRules(Rules):
    """An op's rules for one choice of operands that require grad, and what those must save.

    `values` and `shapes` index the op's *sources*: its arguments, then `out`, then `stash`. A
    node saves them as a tuple or, if it is `single`, saves its one operand or output as is.
    `declared` has each rule unwrapped, with the places of its arguments among the saved values.
    """

    __slots__ = (
        "_lifted",
        "_out",
        "declared",
        "op",
        "recorded",
        "repairs",
        "shapes",
        "single",
        "stash",
        "values",
    )

    def __init__(
        self,
        op: Op,
        sources: Sequence[str],
        rules: Sequence[Callable[..., Any]],
        needs: Sequence[Sequence[str]],
        recorded: Sequence[int],
    ) -> None:
        self.op, self.recorded = op, recorded
        name, operands, variadic = op.name, op.operand_count, op.variadic
        names = list(dict.fromkeys(need for rule_needs in needs for need in rule_needs))
        for need in names:
            if need not in sources and need.removesuffix("_shape") not in sources:
                raise TypeError(f"a rule of `{name}` asks for `{need}`, not one of {sources}.")
        values = [need for need in names if need in sources]
        shapes = [need for need in names if need not in sources]
        self.values = tuple(map(sources.index, values))
        self.shapes = tuple(sources.index(need.removesuffix("_shape")) for need in shapes)
        order = values + shapes
        frees = any(source < operands or source >= len(sources) - 2 for source in self.values)
        self.single = frees and len(order) == 1 and order != ["stash"]
        declared = [
            (rule, [order.index(need) for need in own])
            for rule, own in zip(rules, needs, strict=True)
        ]
        finders = [
            rule if self.single and places else bind(rule, places) for rule, places in declared
        ]
        self.declared: list[tuple[Callable[..., Any], list[int]]] | None = declared
        self.repairs = False
        self._out = values.index("out") if "out" in values else None
        self.stash = values.index("stash") if "stash" in values else None
        # (place in the saved values, place in a variadic op's list, which parent)
        self._lifted = [
            (self.values.index(0 if variadic else position), position if variadic else None, parent)
            for parent, position in enumerate(recorded)
            if (0 if variadic else position) in self.values
        ]
        super().__init__(name, tuple(finders), frees, self._lift if frees else None)
        self.takes_patches = op.takes_patches

    def conjugate(self) -> None:
        """See Note [Complex gradients]."""
        self.rules, self.declared = tuple(map(conjugating, self.rules)), None

    def repair_zeros(self) -> None:
        """See Note [Zero gradients]."""
        self.rules, self.repairs = tuple(map(repairing_zeros, self.rules)), True

    def _lift(self, node: Node, saved: Any) -> Any:
        values = [saved] if self.single else saved
        lifted = [list(value) if type(value) is list else value for value in values]
        parents = node.parents
        for place, item, parent in self._lifted:
            holder, index = (lifted, place) if item is None else (lifted[place], item)
            holder[index] = wrap(holder[index], parents[parent])
        if self._out is not None:
            lifted[self._out] = attach(lifted[self._out], node)
        if self.stash is not None:
            lifted[self.stash] = None  # it has no graph, so the rule must compute it again
        return lifted[0] if self.single else lifted


def attach(out: Any, node: Node) -> Any:
    """The tensors for an op's output or outputs. Integers and booleans have no gradient."""
    if not isinstance(node, MultiOutputNode):
        return wrap(out, node)
    return tuple(
        wrap(array, node.output(position, array) if array.dtype.kind in "fc" else None)
        for position, array in enumerate(out)
    )


def all_plain(*values: Any) -> bool:
    """Whether a rule is on plain arrays, and so may work in place on those that it made."""
    return not any(isinstance(value, Value) for value in values)
