"""The part of a tensor that ops and the engine see: an array, and the node that made it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, ForwardRef

import numpy as np
from numpy.typing import NDArray

from agrad.graph.batched import Batched
from agrad.graph.node import Node, Rules
from agrad.modes import MODE

if TYPE_CHECKING:
    from agrad.graph.leaf import Leaf
    from agrad.tensors.core import Tensor as Tensor
else:
    # For annotations only: the lower layers name `Tensor` in signatures, and may not import it.
    # `get_type_hints` follows this to the class. To test for a tensor there, use `Value`.
    Tensor = ForwardRef("Value.result_type", module=__name__)

_new = object.__new__


class Value:
    """The base class of `Tensor`. An array that anything else holds is never written."""

    __slots__ = ("__weakref__", "_array", "_node", "_view")

    result_type: ClassVar[type[Tensor]]  # set by the tensor layer
    _array: NDArray[Any]
    _node: Node | None  # None if it requires no grad
    _view: object  # see graph/views.py. Usually unset, which saves every op a store

    def _retained_leaf(self) -> Leaf:
        """Where this tensor's `.grad` is kept, from now on if it is a computed one."""
        raise NotImplementedError


def wrap(array: Any, node: Node | None = None) -> Tensor:
    """A tensor around an array that nobody will write."""
    tensor = _new(Value.result_type)
    if type(array) is not np.ndarray and type(array) is not Batched:
        array = np.asarray(array)
    tensor._array = array
    tensor._node = node
    return tensor


def record(
    array: Any, op: Rules, first: Node, second: Node | None, saved: Any, cost: float
) -> Tensor:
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
    tensor._array = array
    tensor._node = node
    return tensor


def as_value(grad: Any) -> Tensor:
    """A new tensor for a gradient, which is an array or, under `create_graph`, a tensor."""
    return alias(grad) if isinstance(grad, Value) else wrap(grad)


def plain(x: Any) -> Any:
    """A tensor's value, cut from the graph. Anything else is returned as it is.

    That is its array, unless an interpreter follows it: see Note [Interpreters].
    """
    if not isinstance(x, Value):
        return x
    interpreter = MODE.get().interpreter
    if interpreter is None:
        return x._array
    array = interpreter.array_of(x)
    return wrap(array) if interpreter.follows(array) else array


def alias(tensor: Value) -> Tensor:
    """A new tensor with this one's value and graph, which later writes to it leave alone."""
    node = tensor._node  # the node before the array: see Note [Writes]
    return wrap(array_of(tensor), node)


def array_of(tensor: Value) -> Any:
    """A tensor's array, to put into another tensor and not to read."""
    interpreter = MODE.get().interpreter
    return tensor._array if interpreter is None else interpreter.array_of(tensor)


def concrete(x: Any, what: str) -> Any:
    """A tensor's array, to read in Python. Anything else is returned as it is.

    No transform can follow that. `what` completes the sentence "this line ...", for its message.
    """
    if not isinstance(x, Value):
        return x
    if (interpreter := MODE.get().interpreter) is not None:
        interpreter.read(x, what)
    return x._array


def is_recorded(x: Any) -> bool:
    """Whether an op on `x` would be recorded now."""
    return isinstance(x, Value) and x._node is not None and MODE.get().enabled
