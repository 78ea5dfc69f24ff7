"""Changing a tensor: it gets a new value, and graphs keep the old one.

Note [Writes]. A write installs the array before the node, and an op reads the node before the
array. So an op that races with a write may look one write staler than it is, but never fresher.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from agrad.errors import NotDifferentiableError, warn
from agrad.forks import GRAPH_LOCK
from agrad.graph.leaf import Version
from agrad.graph.scalars import ELEMENT, as_buffer
from agrad.graph.value import Tensor, Value, alias, array_of, is_recorded, wrap
from agrad.graph.views import BLANK, FILLING, View, held_array
from agrad.modes import MODE
from agrad.ops.indexing.keys import Key, as_key, is_basic
from agrad.ops.indexing.subscripts import assignable, get_slice, with_view
from agrad.primitives.operands import Operand, operand
from agrad.primitives.strides import memory_order
from agrad.tensors.installing import install, put_in_place
from agrad.tensors.roots import writable_root
from agrad.tensors.stale_views import mark_fresh, mark_stale


class _ThisThread(threading.local):
    updated: weakref.ref[Value] | None = None  # the view that its last write changed in place


_this_thread = _ThisThread()


class Writes(Value):
    """Item assignment and in-place arithmetic."""

    __slots__ = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        return as_buffer(super().__new__(cls))  # results skip this: see Note [Scalars]

    def __setitem__(self, index: Any, value: Operand) -> None:
        key = (index,) if type(index) is int else as_key(index)
        if _this_thread.updated is not None and self._was_just_updated(key, value):
            _this_thread.updated = None
            return
        _write(self, lambda current: assignable(value, current.dtype), value, key)

    def assign(self, value: Operand, *, copy: bool = True) -> Self:
        """Replace all the values, like `t[...] = value`, keeping the shape and the dtype.

        With `copy=False` an array is handed over, layout and all, and must never be written again.
        A tensor's array needs no copy either way.
        """
        new, shape = operand(value), held_array(self).shape
        if not isinstance(new, Value):
            new = wrap(new.copy() if copy else new)
        if new.shape != shape:
            new = np.broadcast_to(new, shape)
        elif is_recorded(new):
            new = np.copy(new)  # a node of our own: we depend on that tensor, but are not it
        _write(
            self,
            lambda current: _fitted(new, current),
            new,
            keeps_layout=copy,
            # A step may update a parameter while other tasks hold views of it, in mid-forward.
            marks_views=type(self._node) is not Version,
        )
        return self

    def _update(
        self, function: Callable[[Any, Any], Any], other: Any, within: Key | None = None
    ) -> Self:
        """`self = function(self, other)`, in place. Elements not `within` an index stay equal."""
        _write(self, lambda now: _fitted(function(now, other), now), other, within=within)
        if type(view := getattr(self, "_view", None)) is View:
            _this_thread.updated = view.tensor
        return self

    def _was_just_updated(self, key: Key, value: Any) -> bool:
        """Whether this is the second half of `t[i] += v`, whose first half has written through.

        To write the slice back would undo what another thread has added since.
        """
        view = getattr(value, "_view", None)
        return (
            type(view) is View
            and view.tensor is _this_thread.updated
            and view.base is self
            and view.function is get_slice
            and is_basic(key)
            and view.settings == (key,)
        )


def _write(
    target: Value,
    change: Callable[[Tensor], Any],
    source: Any,
    key: Key | None = None,
    *,
    within: Key | None = None,
    keeps_layout: bool = True,
    marks_views: bool = True,
) -> None:
    """Give `target`, or `target[key]`, the value `change(target)`. See Note [Views]."""
    _this_thread.updated = None
    root, path = writable_root(target)
    if MODE.get().enabled:
        _check_recordable(root, source)
    if (mark := getattr(root, "_view", None)) is BLANK:
        as_buffer(root)
    elif mark is ELEMENT:
        warn(
            "an element such as t[i] is a scalar and not a view, so this write does not reach `t`. "
            "Write `t[i] = value`, or take the element as t[i, ...].",
            RuntimeWarning,
        )
    while not _change_root(root, path, change, key, keeps_layout):
        pass  # another thread or task wrote meanwhile, and its update must not be lost
    if marks_views:
        mark_stale(root, path, within if key is None else key)
    if path:
        _remake_views(root, path)


def _check_recordable(root: Value, source: Any) -> None:
    if type(root._node) is Version:
        raise RuntimeError(
            "a leaf that requires grad cannot be changed in place while recording. Update "
            "it inside `with ag.no_grad():`, or change a copy, t.copy()."
        )
    if (dtype := root._array.dtype).kind not in "fc" and is_recorded(source):
        raise NotDifferentiableError(
            f"a tensor of dtype {dtype} cannot carry the gradient of what is written "
            "into it. Make it a float tensor, or write t.detach()."
        )


def _change_root(
    root: Value,
    path: list[View],
    change: Callable[[Tensor], Any],
    key: Key | None,
    keeps_layout: bool,
) -> bool:
    """Give the root its new value, unless somebody else gives it one meanwhile."""
    mode = MODE.get()
    with GRAPH_LOCK:
        seen = wrap(root._array, root._node)
        current = seen if mode.interpreter is None else alias(root)
    if not path and key is None:
        result = change(current)
    else:
        current._view = getattr(root, "_view", None)  # see Note [Rows]
        function, settings, value = _changed_view(current, path, change, key)
        if function is get_slice:
            root._view = FILLING
            if mode.interpreter is None and put_in_place(root, seen, settings[0], value):
                return True
        result = with_view(current, function, settings, value)
    if keeps_layout:
        result = _laid_out(result, seen._array)
    with GRAPH_LOCK:
        if root._array is not seen._array or root._node is not seen._node:
            return False
        install(root, array_of(result), result._node if mode.enabled else seen._node)
    return True


def _changed_view(
    current: Tensor, path: list[View], change: Callable[[Tensor], Any], key: Key | None
) -> tuple[Callable[..., Any], tuple[Any, ...], Any]:
    """The function and settings of the first view on the way down, and its new value.

    The views are made from the root's present value, the last is changed, and each is put back.
    """
    if not path:
        return get_slice, (key,), change(current)
    steps, levels = [(view.function, view.settings) for view in path], [current]
    for function, settings in steps:
        levels.append(function(levels[-1], *settings))
    value = change(levels[-1])
    if key is not None:
        steps.append((get_slice, (key,)))
    for depth in range(len(steps) - 1, 0, -1):
        value = with_view(levels[depth], *steps[depth], value)
    return *steps[0], value


def _remake_views(root: Value, path: list[View]) -> None:
    recording = MODE.get().enabled
    fresh = alias(root)
    fresh._view = getattr(root, "_view", None)  # see Note [Rows]
    for view in path:
        fresh = view.function(fresh, *view.settings)
        if (tensor := view.tensor()) is not None:
            mark_fresh(tensor)
            install(tensor, array_of(fresh), fresh._node if recording else tensor._node)


def _fitted(result: Any, target: Any) -> Any:
    if result.shape != target.shape:
        raise ValueError(
            f"an in-place result of shape {result.shape} does not fit a tensor of shape "
            f"{target.shape}. Write `t = t + x` to make a new tensor."
        )
    if result.dtype == target.dtype:
        return result
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(
            f"an in-place result of dtype {result.dtype} does not fit a tensor of dtype "
            f"{target.dtype}. Write `t = t + x` to make a new tensor."
        )
    return result.astype(target.dtype)


def _laid_out(result: Any, old: Any) -> Any:
    """No write moves an array's elements, so later reshapes are views where NumPy's would be."""
    new = result._array
    if new.strides == old.strides or (new.flags.c_contiguous and old.flags.c_contiguous):
        return result
    order = memory_order(old)
    moved = result.transpose(order)
    if not moved._array.flags.c_contiguous:
        moved = moved.copy()
    return moved.transpose(sorted(range(len(order)), key=order.__getitem__))
