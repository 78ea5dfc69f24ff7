"""What an op accepts: tensors, arrays, numbers, and lists that contain tensors.

Four ways lead from a tensor to its array:

- `plain(x)` (graph/value.py) cuts a value from the graph. Composites and rules use this one.
- `constant(x, what)` does the same inside lists too, and raises if a gradient would be lost.
- `unwrapped(x)` is for the machinery: it gives the arrays even where an interpreter follows them.
- `as_read(arg, array)` is for what a node saves: it copies whatever its owner could still change.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from agrad.errors import NotDifferentiableError
from agrad.graph.value import Value, is_recorded, plain, wrap
from agrad.primitives.strides import copy_with_gaps, is_dense
from agrad.primitives.subclasses import MASKED, is_masked

Operand: TypeAlias = Value | ArrayLike | list[Any] | tuple[Any, ...]
Axis: TypeAlias = int | tuple[int, ...] | None
# A tensor or a plain array. Code that must work on both, as every rule does, takes and gives this.
Array: TypeAlias = Any

NUMBERS = frozenset({float, int, bool, complex})  # NumPy lets these take the other operand's dtype


def operand(x: Any) -> Array:
    """`x` as a tensor if it is or contains one, and otherwise as an array of numbers."""
    if isinstance(x, Value):
        return x
    if isinstance(x, list | tuple) and contains_tensor(x):
        return np.stack([operand(item) for item in x])
    return numeric_array(x)


def numeric_array(x: Any) -> Any:
    if type(x) is not np.ndarray:
        if is_masked(type(x)):
            raise TypeError(MASKED)
        if hasattr(x, "__await__"):
            raise TypeError(f"expected numbers, but got {x!r:.80}. Did you forget an `await`?")
        if hasattr(type(x), "tocsr"):
            raise TypeError(
                "a sparse matrix works with tensors only in a matrix product: t @ S, or "
                "ag.matmul(S, t). For anything else, such as an elementwise product, pass "
                "S.toarray()."
            )
        x = np.asarray(x)
    if x.dtype.kind not in "biufc":
        raise TypeError(
            f"tensors hold numbers, but this data has dtype {x.dtype}. Convert it first, as in "
            "np.asarray(data, dtype=float)."
        )
    return x


def contains_tensor(items: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, items))
    if kinds <= NUMBERS:
        return False
    return any(
        isinstance(item, Value) or (isinstance(item, list | tuple) and contains_tensor(item))
        for item in items
    )


def constant(x: Any, what: str) -> Any:
    """An argument that has no derivative here, with `plain` applied to its tensors.

    Raises if one of them is being recorded, since its gradient would be lost.
    """
    if isinstance(x, list | tuple) and contains_tensor(x):
        items = [constant(item, what) for item in x]
        return items if isinstance(x, list) else tuple(items)
    if is_recorded(x):
        raise NotDifferentiableError(
            f"agrad cannot differentiate with respect to {what}. Pass t.detach() to treat it as "
            "a constant."
        )
    return plain(x)


def holds_tensor(x: Any) -> bool:
    """Whether it is a tensor, or a list or tuple that contains one."""
    return isinstance(x, Value) or (isinstance(x, list | tuple) and contains_tensor(x))


def unwrapped(x: Any) -> Any:
    """For the machinery: an argument of an op with arrays in place of its tensors."""
    if isinstance(x, Value):
        return x._array
    if isinstance(x, list | tuple) and contains_tensor(x):
        items = [unwrapped(item) for item in x]
        return items if isinstance(x, list) else tuple(items)
    return x


def frozen(x: Any) -> Any:
    """A setting or an index that its owner can no longer change."""
    kind = type(x)
    if kind is tuple or kind is list:
        return x if set(map(type, x)) <= NUMBERS and kind is tuple else kind(map(frozen, x))
    return x.copy(order="K") if isinstance(x, np.ndarray) else x


def as_read(arg: Any, read: Any) -> Any:
    """What an op has `read` from an argument, to keep.

    A tensor may have a new array by now, but its old one is never written. A plain array may be.
    """
    if isinstance(arg, Value):
        return read
    if isinstance(arg, list | tuple) and contains_tensor(arg):
        return type(read)(map(as_read, arg, read))
    return frozen(read)


def private(arg: Any, read: Any, is_operand: bool) -> tuple[Any, Any]:
    """An argument and what was `read` from it, with copies that give a forward the same bits."""
    if isinstance(arg, np.ndarray):
        if is_operand and is_dense(arg):  # as a tensor, which `as_read` does not copy again
            return wrap(copy := arg.copy(order="K")), copy
        return (copy := copy_with_gaps(arg)), copy
    if type(arg) not in (list, tuple) or set(map(type, arg)) <= NUMBERS:
        return arg, read
    pairs = [private(*pair, is_operand) for pair in zip(arg, read, strict=True)]
    return type(arg)(x for x, _ in pairs), type(arg)(x for _, x in pairs)


def as_tensors(result: Any) -> Any:
    """A public function's result, with every array in it turned into a tensor of its own."""
    if isinstance(result, np.ndarray | np.generic):
        return wrap(np.array(result))  # a copy: it may be a view of the caller's array
    if isinstance(result, list | tuple):
        items = map(as_tensors, result)
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    return result
