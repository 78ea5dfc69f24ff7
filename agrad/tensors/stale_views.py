"""Finding the views that a write has left behind, and warning when one is used."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agrad.errors import StaleViewWarning, warn
from agrad.graph.leaf import Version
from agrad.graph.node import Shape
from agrad.graph.value import Value
from agrad.graph.views import View, held_array, views_of
from agrad.graph.watched import usual_type, watched_type
from agrad.ops.indexing.keys import Key, is_basic, places_of
from agrad.ops.indexing.subscripts import get_slice
from agrad.primitives.operands import holds_tensor
from agrad.primitives.strides import memory_order

Band = tuple[int, int, int]  # an axis, and the first and last place on it that a slice takes
_ANYWHERE = (-1, 0, 0)


def _warn_and_read(tensor: Value) -> Any:
    array = held_array(tensor)
    warn(
        f"this view, of shape {array.shape}, still has its old values: since it was made, a write "
        "has changed elements that it shows, and NumPy would give the new ones. Take the view "
        "again after the write. To keep the old values on purpose, .copy() it before the write.",
        StaleViewWarning,
    )
    return array


def is_stale(tensor: Value) -> bool:
    return type(tensor) is watched_type(usual_type(tensor), _warn_and_read)


def mark_fresh(tensor: Value) -> None:
    tensor.__class__ = usual_type(tensor)


def mark_stale(root: Value, path: list[View], key: Key | None) -> None:
    """After a write to the end of `path`, at `key` or all over: mark the views that show it."""
    if not weakref.getweakrefcount(root) or not (pending := _branches(root, path, key)):
        return
    write = _Write(held_array(root), path, key)
    models = [(view, write.models[depth]) for view, depth in pending]
    # Backward reports a graph that was recorded before its leaf changed, by `max_staleness`.
    of_leaf = type(root._node) is Version
    while models:
        view, base_model = models.pop()
        tensor = view.tensor()
        if tensor is None or (of_leaf and tensor._node is not None):
            continue
        model = view.function(base_model, *view.settings)
        if write.shows_in(model):
            tensor.__class__ = watched_type(usual_type(tensor), _warn_and_read)
            models.extend((child, model) for child in views_of(tensor))


def _branches(root: Value, path: list[View], key: Key | None) -> list[tuple[View, int]]:
    """The views that leave the path and may show the write, each with how far down it leaves."""
    found = []
    for depth, step in enumerate(path):
        if len(views := views_of(step.base)) > 1:
            found += [(view, depth) for view in _near(views, _band_of(step)) if view is not step]
    end = path[-1].tensor() if path else root
    if end is not None and (views := views_of(end)):
        band = _band(held_array(end).shape, key) if key is not None and is_basic(key) else _ANYWHERE
        found += [(view, len(path)) for view in _near(views, band)]
    return found


def _near(views: list[View], band: Band) -> list[View]:
    """A quick way to rule out most rows, for a program that keeps a view of each."""
    axis, first, last = band
    return [
        view
        for view in views
        if (own := view.band or _band_of(view))[0] != axis or (own[1] <= last and first <= own[2])
    ]


def _band_of(view: View) -> Band:
    if view.band is None:
        sliced = view.function is get_slice
        view.band = _band(held_array(view.base).shape, *view.settings) if sliced else _ANYWHERE
    return view.band


def _band(shape: Shape, key: Key) -> Band:
    for axis, places in enumerate(places_of(shape, key)):
        if isinstance(places, int):
            return axis, places, places
        if 0 < len(places) < shape[axis]:
            return axis, min(places[0], places[-1]), max(places[0], places[-1])
    return _ANYWHERE


class _Write:
    """A write, repeated on a *model*: a blank array with the root's shape and layout.

    Tensors' own arrays cannot tell what overlaps: they are from different times, or are stand-ins.
    """

    def __init__(self, root: Any, path: list[View], key: Key | None) -> None:
        if key is None or holds_tensor(key):  # a followed index could point anywhere another time
            key = (...,)
        self._basic = is_basic(key)
        # A slice is compared by its addresses, so the model's memory is never touched.
        self.models = [_blank(root, np.empty if self._basic else np.zeros)]
        for view in path:
            self.models.append(view.function(self.models[-1], *view.settings))
        self._memory, target = self.models[0].base, self.models[-1]
        if self._basic:
            self._written = target[key if ... in key else (*key, ...)]
        else:
            self._written = target
            target.setflags(write=True)
            target[key] = 1 + 1j if target.dtype.kind == "c" else 1

    def shows_in(self, model: NDArray[Any]) -> bool:
        if model.base is not self._memory or self._written.base is not self._memory:
            return True  # a reshape has copied: the root was handed an array of another layout
        return np.shares_memory(model, self._written) if self._basic else bool(model.any())


def _blank(like: Any, make: Any) -> NDArray[Any]:
    order = memory_order(like)
    dtype = np.complex64 if like.dtype.kind == "c" else bool  # .real and .imag are views too
    blank: NDArray[Any] = make([like.shape[axis] for axis in order], dtype)
    return blank.transpose(sorted(range(len(order)), key=order.__getitem__))
