"""Changing a tensor: it gets a new array, and graphs keep the old one.

Note [Writes]. A write installs the array before the node, and an op reads the node before the
array. So an op that races with a write may look one write staler than it is, but never fresher.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.forks import GRAPH_LOCK
from agrad.graph.leaf import Leaf, Version
from agrad.graph.node import Node
from agrad.graph.scalars import as_buffer
from agrad.graph.value import Result, Value, View, alias, array_of, base_of, is_recorded, wrap
from agrad.modes import MODE
from agrad.ops.indexing import subscripts
from agrad.primitives.operands import Operand, operand


class ReadOnly(Value):
    """Stands as the base of tensors that refuse writes, and so of their views too."""

    __slots__ = ("reason",)

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def guard(self, tensor: Result) -> Result:
        tensor._view = View(weakref.ref(self))
        return tensor


class Writes(Value):
    """Item assignment and in-place arithmetic."""

    __slots__ = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return as_buffer(super().__new__(cls))  # results skip this: see Note [Scalars]

    def __setitem__(self, index: Any, value: Operand) -> None:
        view: View | None = getattr(value, "_view", None)
        if view is not None and view.written and view.base() is self:
            key = subscripts.as_key(index)
            if subscripts.is_basic(key) and key == view.key:
                return  # the second half of `t[i] += v`, whose first half has written through
        self._refuse_view()
        self._write(lambda current: subscripts.with_item(current, index, value), value)

    def assign(self, value: Operand, *, copy: bool = True) -> Self:
        """Replace all the values, like `t[...] = value`, keeping the shape and the dtype.

        With `copy=False` an array is handed over, and must never be written again. A tensor's
        array is shared either way.
        """
        self._refuse_view()
        new = operand(value)
        if not isinstance(new, Value):
            new = wrap(new.copy() if copy else new)
        if new.shape != self._array.shape:
            new = np.broadcast_to(new, self._array.shape)
        elif is_recorded(new):
            new = np.copy(new)  # a node of our own: we depend on that tensor, but are not it
        self._write(lambda current: self._fitted(new), new)
        return self

    def _update(self, function: Callable[[Any, Any], Any], other: Operand) -> Self:
        """`self = function(self, other)`, in place."""
        base = base_of(self)
        if base is None:
            self._write(lambda current: self._fitted(function(current, other)), other)
            return self
        view = self._view
        if view is None or view.key is None or not isinstance(base, Writes):
            raise _refusal(base)
        key = view.key

        def change(current: Any) -> Any:
            return subscripts.with_item(current, key, self._fitted(function(current[key], other)))

        # A slice changes its base, as in NumPy. `t[i] += v` comes this way.
        base._write(change, other)
        fresh = subscripts.getitem(base, key)
        self._install(fresh._array, fresh._node if MODE.get().enabled else self._node)
        self._view = View(view.base, key, written=True)
        return self

    def _fitted(self, result: Any) -> Any:
        data = self._array
        if result.shape != data.shape:
            raise ValueError(
                f"an in-place result of shape {result.shape} does not fit a tensor of shape "
                f"{data.shape}. Write `t = t + x` to make a new tensor."
            )
        if result.dtype == data.dtype:
            return result
        if not np.can_cast(result.dtype, data.dtype, "same_kind"):
            raise TypeError(
                f"an in-place result of dtype {result.dtype} does not fit a tensor of dtype "
                f"{data.dtype}. Write `t = t + x` to make a new tensor."
            )
        return result.astype(data.dtype)

    def _write(self, change: Callable[[Result], Any], source: Any) -> None:
        """Install `change(self)`, again if another thread wrote meanwhile: no update is lost."""
        while True:
            with GRAPH_LOCK:
                node, data, current = self._node, self._array, alias(self)
            recording = MODE.get().enabled
            if recording and isinstance(node, Version):
                raise RuntimeError(
                    "a leaf that requires grad cannot be changed in place while recording. Update "
                    "it inside `with ag.no_grad():`, or change a copy, t.copy()."
                )
            if recording and data.dtype.kind not in "fc" and is_recorded(source):
                raise NotDifferentiableError(
                    f"a tensor of dtype {data.dtype} cannot carry the gradient of what is written "
                    "into it. Make it a float tensor, or write t.detach()."
                )
            result = change(current)
            with GRAPH_LOCK:
                if self._array is data and self._node is node:
                    self._install(array_of(result), result._node if recording else node)
                    return

    def _install(self, data: Any, node: Node | None) -> None:
        old = self._node
        if isinstance(old, Version) and node is old:
            old.leaf.installed_writes += 1
            old.leaf.value = data
            node = Version(old.leaf)
        leaf: Leaf | None = getattr(self, "_leaf", None)
        if leaf is not None and leaf.retaining and node is not None and node is not old:
            leaf.retain_at(node)
        self._array = data
        self._node = node
        if (interpreter := MODE.get().interpreter) is not None:
            interpreter.wrote(self)

    def _refuse_view(self) -> None:
        if (base := base_of(self)) is not None:
            raise _refusal(base)


def _refusal(base: Value) -> ValueError:
    if isinstance(base, ReadOnly):
        return ValueError(base.reason)
    return ValueError(
        "this tensor is a view of another, which a write to it would not change. Write to that "
        "one, as in `t[0, 1] = v` instead of `t[0][1] = v`, or to a .copy() of this one."
    )
