"""Finding the tensor that a write must change: the root of the one that is written."""

import itertools
import sys
from typing import TypeVar, cast

from agrad.forks import GRAPH_LOCK
from agrad.graph.leaf import Version
from agrad.graph.scalars import as_buffer
from agrad.graph.value import Value
from agrad.graph.views import ReadOnly, View, held_array, path_to
from agrad.ops.indexing.keys import composed
from agrad.ops.indexing.subscripts import get_slice, mark_slice
from agrad.primitives.strides import is_dense
from agrad.primitives.views import REPEATING
from agrad.tensors.stale_views import is_stale, mark_fresh

V = TypeVar("V", bound=Value)


def writable_root(tensor: Value) -> tuple[Value, list[View]]:
    """A tensor's root and the views that lead from there to it, or an error if it is read-only."""
    root, path = tensor, []
    if type(mark := getattr(tensor, "_view", None)) is View:
        with GRAPH_LOCK:
            path = path_to(tensor)  # none, if another thread has made it a root meanwhile
            if len(path) > 1 or (path and _alone_holds_base(path[0])):
                path = _shortened(path)
            root = path[0].base if path else tensor
        mark = getattr(root, "_view", None)
    if type(mark) is ReadOnly:
        raise ValueError(mark.reason)
    if path and any(view.function in REPEATING for view in path):
        raise ValueError(
            "this tensor is a broadcast or a sliding window, which may show one element in several "
            "places, so it is read-only. Write to the tensor that it shows, or to a .copy()."
        )
    return root, path


def make_root(tensor: V) -> V:
    """Cut a tensor from its base, if it has one. From now on it is written by itself."""
    mark_fresh(tensor)
    return as_buffer(tensor)


def _shortened(path: list[View]) -> list[View]:
    """Cut out the tensors that only the next view holds, where no program could tell.

    A write costs a step for each view on its path, and `a = a[1:, 1:]` in a loop adds one a turn.
    """
    for depth in range(len(path) - 1, 0, -1):
        upper, lower = path[depth - 1 : depth + 1]
        if _is_plain_slice(upper) and _is_plain_slice(lower) and _alone_holds_base(lower):
            key = composed(held_array(upper.base).shape, *upper.settings, *lower.settings)
            tensor = mark_slice(lower.tensor(), upper.base, key)
            path[depth - 1 : depth + 1] = [tensor._view]
        del upper, lower  # they hold tensors too
    if type(getattr(path[0].base, "_view", None)) is ReadOnly:
        return path
    unseen = list(itertools.takewhile(_alone_holds_base, path))
    for depth in range(len(unseen) - 1, -1, -1):
        if _can_be_root(path[depth]):
            make_root(cast(Value, path[depth].tensor()))
            return path[depth + 1 :]
    return path


def _is_plain_slice(view: View) -> bool:
    return view.function is get_slice and None not in view.settings[0]


def _can_be_root(view: View) -> bool:
    """Whether a view may take the place of its root, given that nothing else shows that.

    Then `ag.zeros(n * m).reshape(n, m)` is as cheap to fill as any other tensor, and the results
    of functions that end in a broadcast can be written.
    """
    tensor = cast(Value, view.tensor())
    if is_stale(tensor):
        return False
    if view.function in REPEATING or type(view.base._node) is Version:
        return True  # the write would be refused otherwise
    return is_dense(held_array(tensor))  # a root's gaps would close, and change later reshapes


def _alone_holds_base(view: View) -> bool:
    return _holders_of_base(view) == _VIEW_ALONE


def _holders_of_base(view: View) -> int:
    return sys.getrefcount(view.base)


def _count_view_alone() -> int:
    base = Value()
    view = View(base)
    view.base = base
    del base
    return _holders_of_base(view)


_VIEW_ALONE = _count_view_alone()  # measured, since Pythons differ in the references they count
