"""The part of a tensor that ops and the engine see: an array, and the node that made it."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agrad.graph.node import Node, Rules
from agrad.modes import MODE

if TYPE_CHECKING:
    from agrad.tensor.core import Tensor

# How the lower layers spell Tensor in a signature. They never import it.
Result: TypeAlias = "Tensor"

_new = object.__new__


class View(NamedTuple):
    """Marks a tensor that NumPy would have made a view, so that no write to it is lost."""

    base: weakref.ref[Value]
    key: tuple[Any, ...] | None = None  # the index, if it is `base[index]` itself
    written: bool = False  # it was changed in place, and its base with it


class Value:
    """The base class of `Tensor`. Its array is never written: a change installs a new one."""

    __slots__ = ("__weakref__", "_data", "_node", "_view")

    result_type: ClassVar[type[Result]]  # set by the tensor layer
    _data: NDArray[Any]
    _node: Node | None  # None if it requires no grad
    _view: View | None  # usually unset, which saves every op a store


def wrap(array: Any, node: Node | None = None) -> Result:
    """A tensor around an array that nobody will write."""
    tensor = _new(Value.result_type)
    tensor._data = array if type(array) is np.ndarray else np.asarray(array)
    tensor._node = node
    return tensor


def record(
    array: Any, op: Rules, first: Node, second: Node | None, saved: Any, cost: float
) -> Result:
    """`wrap(array, Node(...))` for one or two parents, spelled out for the hot path."""
    node = _new(Node)
    node.op = op
    node.first = first
    node.second = second
    node.rest = ()
    node.saved = saved
    shape = array.shape
    node.shape = first.shape if first.shape == shape else shape  # one tuple for a whole chain
    node.dtype = array.dtype
    node.cost = cost
    node.extras = None
    node.uses = 0
    first.uses += 1
    if second is not None:
        second.uses += 1
    tensor = _new(Value.result_type)
    tensor._data = array
    tensor._node = node
    return tensor


def as_value(grad: Any) -> Result:
    """A new tensor for a gradient, which is an array or, under `create_graph`, a tensor."""
    return wrap(grad._data, grad._node) if isinstance(grad, Value) else wrap(grad)


def plain(x: Any) -> Any:
    """A tensor's array, cut from the graph. Anything else is returned as it is."""
    return x._data if isinstance(x, Value) else x


def is_recorded(x: Any) -> bool:
    """Whether an op on `x` would be recorded now."""
    return isinstance(x, Value) and x._node is not None and MODE.get().enabled


def base_of(tensor: Value) -> Value | None:
    """The tensor that this one is a view of, if that is still alive."""
    view: View | None = getattr(tensor, "_view", None)
    return None if view is None else view.base()
