"""What a recorded function returned, and how a replay builds the like of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad.func import trees
from agrad.func.jitting.recorder import Recorder
from agrad.graph.node import Node
from agrad.graph.scalars import as_buffer, is_scalar
from agrad.graph.value import Tensor, Value, wrap
from agrad.graph.views import ReadOnly, path_to

_IMMUTABLE = (bool, int, float, complex, str, bytes, np.dtype, type, slice, range)
_VIEW = ReadOnly(
    "this result of a jit function is, or is a view of, a tensor from outside it, which a write "
    "would not reach. Write to that tensor, or to a .copy() of the result."
)


def as_result(item: Any) -> Any:
    """A jit function gives tensors for arrays, whether it is replayed or not."""
    numbers = isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "biufc"
    if not numbers or not (type(item) is np.ndarray or isinstance(item, np.generic)):
        return item
    return as_buffer(wrap(item.copy("K"))) if type(item) is np.ndarray else wrap(item)


class _Place:
    """Stands for a tensor in the tree of results."""

    def __init__(self, index: int) -> None:
        self.index = index


class Results:
    """It holds none of the function's tensors, so that those can die."""

    def __init__(self, returned: Any, recorder: Recorder) -> None:
        self.slots: list[int] = []
        self.constants: list[Any] = []
        self._arrays: list[Any] = []
        self._nodes: list[Node | None] = []
        self._scalars: list[bool] = []
        self._roots: list[Any] = []
        self._recorder: Recorder | None = recorder
        self._tree = trees.mapped(self._note, returned)
        self._recorder = None
        self._is_flat = type(returned) in (list, tuple) and all(
            type(x) is _Place for x in self._tree
        )

    def nodes(self) -> list[Node | None]:
        return self._nodes

    def first(self) -> Any:
        """The results of the run that was recorded, with its true graph. Then forget those."""
        self._shared = [root is not None and root() is not None for root in self._roots]
        result = self.build(self._arrays, self._nodes)
        self._arrays, self._nodes, self._roots = [], [], []
        return result

    def build(self, arrays: Sequence[Any], nodes: Sequence[Node | None]) -> Any:
        tensors = list(map(self._tensor, arrays, nodes, self._scalars, self._shared))
        if type(self._tree) is _Place:
            return tensors[0]
        if self._is_flat:
            return type(self._tree)(tensors)
        return trees.mapped(lambda x: tensors[x.index] if type(x) is _Place else x, self._tree)

    @staticmethod
    def _tensor(array: Any, node: Node | None, scalar: bool, shared: bool) -> Tensor:
        tensor = wrap(array, node)
        if scalar:
            return tensor
        return _VIEW.guard(tensor) if shared else as_buffer(tensor)

    def _note(self, item: Any) -> Any:
        recorder, item = self._recorder, as_result(item)
        assert recorder is not None
        if not isinstance(item, Value):
            self.constants.append(item)
            return item
        self._nodes.append(item._node)
        self._arrays.append(item._array)
        self._scalars.append(is_scalar(item))
        self.slots.append(int(recorder.slot_of(item)))
        path = path_to(item)
        self._roots.append(recorder.outside.original_of(path[0].base if path else item))
        return _Place(len(self.slots) - 1)


def opaque_item(returned: Any) -> Any:
    """An item that may hide tensors or change, which a replay could not build again, or None."""
    for _, item in trees.items(returned):
        if not isinstance(as_result(item), (Value, *_IMMUTABLE)):
            return item
    return None
