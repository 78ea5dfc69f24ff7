"""What a recorded function returned, and how a replay builds the like of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from agrad.func import trees
from agrad.func.jitting.recorder import Recorder
from agrad.func.jitting.steps import Refusal
from agrad.graph.node import Node
from agrad.graph.scalars import as_buffer, is_scalar
from agrad.graph.value import Tensor, Value, wrap
from agrad.graph.views import ReadOnly, path_to

_IMMUTABLE = (bool, int, float, complex, str, bytes, np.dtype, type, slice, range)
_VIEW = ReadOnly(
    "this result of a jit function is a tensor from outside it, or a view of one or of another "
    "result, which a write would not reach. Write to that tensor, or to a .copy() of the result."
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
        returned = trees.mapped(as_result, returned)
        items = [item for _, item in trees.items(returned)]
        tensors = {id(x): x for x in items if isinstance(x, Value)}  # one returned twice is one
        places = {key: _Place(index) for index, key in enumerate(tensors)}
        self.constants = [x for x in items if not isinstance(x, Value)]
        self.nodes = [x._node for x in tensors.values()]
        self._arrays = [x._array for x in tensors.values()]
        self.slots = [int(recorder.slot_of(x)) for x in tensors.values()]
        self._scalars = [is_scalar(x) for x in tensors.values()]
        self._tree = trees.mapped(lambda x: places.get(id(x), x), returned)
        self._is_flat = type(returned) in (list, tuple) and [*map(id, returned)] == [*tensors]
        roots = [_root(x) for x in tensors.values()]
        shown = Counter(map(id, roots))
        self._shared = [
            root is not x and shown[id(root)] > 1
            for x, root in zip(tensors.values(), roots, strict=True)
        ]
        self._originals = [recorder.outside.original_of(root) for root in roots]

    def first(self) -> Any:
        """The results of the run that was recorded, with its true graph. Then forget those."""
        for index, original in enumerate(self._originals):
            self._shared[index] |= original is not None and original() is not None
        result = self.build(self._arrays, self.nodes)
        self._arrays, self.nodes, self._originals = [], [], []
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


def _root(tensor: Value) -> Value:
    path = path_to(tensor)
    return path[0].base if path else tensor


def opaque_result(returned: Any) -> Refusal | None:
    """Says so if an item may hide tensors or change, so that a replay could not build it again."""
    for _, item in trees.items(returned):
        if not isinstance(as_result(item), (Value, *_IMMUTABLE)):
            kind = type(item).__name__
            return f"returns a {kind}, where only dicts, lists and tuples will do", None
    return None
