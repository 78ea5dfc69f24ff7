"""Going between batched tensors and the stacks that hold their examples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from agrad.func.batching.nodes import stacked_node
from agrad.graph.batched import Batched
from agrad.graph.value import Value, array_of, wrap
from agrad.primitives.operands import Array, contains_tensor
from agrad.tensors.core import Tensor

_NO_ARRAYS = frozenset({int, float, bool, slice, type(None), type(...)})


def is_batched(x: Any, level: object) -> bool:
    """Whether `x`, or anything in a list or tuple, has a value for each example of `level`."""
    if isinstance(x, Value):
        x = x._array
    if type(x) is Batched:
        return x.level is level
    return isinstance(x, (list, tuple)) and any(is_batched(item, level) for item in x)


def arrays_in(items: Iterable[Any], levels: list[object]) -> list[Any]:
    """`items` with arrays in place of tensors. The level of each batched one joins `levels`."""
    arrays = []
    for x in items:
        kind = type(x)
        if kind is tuple or kind is list:
            if not _NO_ARRAYS.issuperset(map(type, x)):
                x = kind(arrays_in(x, levels))
        elif kind not in _NO_ARRAYS:
            if isinstance(x, Value):
                x = x._array
            if type(x) is Batched:
                levels.append(x.level)
        arrays.append(x)
    return arrays


def stack_of(tensor: Value) -> Tensor:
    """The examples of a batched tensor, in the stacked graph. See Note [Two graphs]."""
    node, batched = tensor._node, tensor._array
    stack = batched.stack  # type: ignore[attr-defined]
    return wrap(stack, node and stacked_node(node, stack))


def batched_array(stack: Array, level: object) -> Batched:
    return Batched(array_of(stack) if isinstance(stack, Value) else stack, level)


def for_rule(x: Any, level: object) -> Any:
    """An argument of an op as its batching rule takes it. See Note [Batching rules]."""
    if isinstance(x, Value):
        return Batched(stack_of(x), level) if is_batched(x, level) else x
    if isinstance(x, (list, tuple)) and contains_tensor(x):
        items = [for_rule(item, level) for item in x]
        return items if isinstance(x, list) else tuple(items)
    return x


def unstacked(stack: Array) -> Sequence[Array]:
    """Each example. With none, one of zeros stands in, from which a loop can learn its shapes."""
    if not len(stack):
        return [stack.sum(0).astype(stack.dtype)[...]]
    if isinstance(stack, Value):
        return np.unstack(stack)  # type: ignore[call-overload,no-any-return]
    return [stack[index, ...] for index in range(len(stack))]
