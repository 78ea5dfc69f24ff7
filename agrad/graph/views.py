"""Which tensors NumPy would have made views of which, so that no write is lost or goes unnoticed.

Note [Views]. A view has an array and a node like any tensor, and keeps them when its base is
written. It also has a `View`, which says how to make it from its base. So views form a tree, whose
*root* is no view. A write to any of them changes the root, from which the tensors on the way down
are made again. Other views that show the changed elements become *stale*, and warn when used.

A view keeps its base alive, so that the tree does not depend on which names a program still has.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from agrad.graph.value import Value

V = TypeVar("V", bound=Value)

# A tensor's `_array`, without the warning of a stale view: for code that moves it, and reads none.
held_array: Callable[[Value], Any] = Value.__dict__["_array"].__get__


class View(weakref.ref[Value]):
    """Says that `tensor()` is `function(base, *settings)`.

    It is a weak reference to the base as well, so Python's own list of those finds a tensor's
    living views. Nothing has to be registered or cleaned up.
    """

    __slots__ = ("band", "base", "function", "settings", "tensor")

    base: Value
    function: Callable[..., Any]  # takes a tensor or an array
    settings: tuple[Any, ...]
    tensor: weakref.ref[Value]
    band: tuple[int, int, int] | None  # where in the base it lies, once a write has asked


class ReadOnly:
    """Marks roots that refuse writes, and so their views too."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def guard(self, tensor: V) -> V:
        tensor._view = self
        return tensor


# Marks a root that has been written in part, and so probably will be again. See Note [Rows].
FILLING = object()
# Marks a root that was made as zeros and has not been written, so it depends on nothing.
BLANK = object()


def mark_view(tensor: V, base: Value, function: Callable[..., Any], settings: tuple[Any, ...]) -> V:
    """Say that NumPy would have made `tensor`, which is `function(base, *settings)`, a view."""
    view = View(base)
    view.base = base
    view.function = function
    view.settings = settings
    view.band = None
    view.tensor = weakref.ref(tensor)  # last: another thread may have found the view already
    tensor._view = view
    return tensor


def views_of(base: Value) -> list[View]:
    """The views that were made directly from this tensor, and are still alive."""
    return [
        ref for ref in weakref.getweakrefs(base) if type(ref) is View and hasattr(ref, "tensor")
    ]


def path_to(tensor: Value) -> list[View]:
    """The views that lead from a tensor's root to it. There are none if it is a root."""
    path = []
    while type(view := getattr(tensor, "_view", None)) is View:
        path.append(view)
        tensor = view.base
    path.reverse()
    return path
