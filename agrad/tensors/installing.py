"""Giving a tensor its new array and node, or writing into the array that it has.

Note [Rows]. A loop that fills a tensor row by row must not copy the tensor for each row. So where
nothing else holds the array, which its reference count shows, a write goes into it: nobody can tell
that from a new array. A row that is read back would hold it, maybe for as long as a graph lives,
so once a tensor has been written in part, its small slices are copies. For backward, see
Note [Patches].
"""

import sys
import weakref
from typing import Any

import numpy as np

from agrad.forks import GRAPH_LOCK
from agrad.graph import costs
from agrad.graph.batched import Batched, BatchingError
from agrad.graph.leaf import Leaf, Version
from agrad.graph.node import Node
from agrad.graph.value import Value
from agrad.graph.views import held_array
from agrad.graph.watched import watched_type
from agrad.modes import MODE
from agrad.ops.indexing.keys import Key
from agrad.ops.indexing.subscripts import cost_of_put, record_put, store


def install(tensor: Value, array: Any, node: Node | None) -> None:
    """Give a tensor a new value. See Note [Writes]."""
    old = tensor._node
    if isinstance(old, Version) and node is old:
        if type(array) is Batched and isinstance(old.leaf.value, np.ndarray):
            raise BatchingError(
                "this writes to a leaf that requires grad, but under ag.func.vmap there is a value "
                "for each example. Compute a new tensor instead, as in `w = w - rate * g`."
            )
        old.leaf.installed_writes += 1
        old.leaf.value = array
        node = Version(old.leaf)
    leaf: Leaf | None = getattr(tensor, "_leaf", None)
    if leaf is not None and leaf.retaining and node is not None and node is not old:
        leaf.retain_at(node)
    tensor._array = array
    tensor._node = node
    if (interpreter := MODE.get().interpreter) is not None:
        interpreter.wrote(tensor)


def put_in_place(tensor: Value, seen: Value, key: Key, value: Any) -> bool:
    """Try `tensor[key] = value` in its own array, if that is still what `seen` has.

    Not under an interpreter, which knows a value by its array.
    """
    if not _is_private(tensor, seen):
        return False
    cost = cost_of_put(seen._array, key)
    if cost >= costs.LONG:  # too long to hold the lock, or the loop
        return False
    parent, values = (value._node, value._array) if isinstance(value, Value) else (None, value)
    if values.dtype != seen._array.dtype:
        values = values.astype(seen._array.dtype)  # first, since a warning of overflow may raise
    node = record_put(value, parent, seen, key, cost) if MODE.get().enabled else seen._node
    with GRAPH_LOCK:
        usual: Any = type(tensor)
        try:
            # Ops take no lock. From here on one has the array already, and counts, or must wait.
            tensor.__class__ = watched_type(usual, _wait_and_read)
            if not _is_private(tensor, seen):
                return False
            store(seen._array, key, values)
            install(tensor, seen._array, node)
        finally:
            tensor.__class__ = usual
    return True


def _wait_and_read(tensor: Value) -> Any:
    with GRAPH_LOCK:
        return held_array(tensor)


def _is_private(tensor: Value, seen: Value) -> bool:
    """Whether these two have the same value, and its memory is theirs alone."""
    node = tensor._node
    of_leaf = type(node) is Version and node.leaf.value is seen._array
    if _holders_of_array(seen) != _ONE_HOLDER + 1 + of_leaf:
        return False
    array = held_array(tensor)
    return (
        array is seen._array
        and node is seen._node
        and type(array) is np.ndarray
        and array.flags.owndata
        and array.flags.writeable
        and not weakref.getweakrefcount(array)
    )


def _holders_of_array(tensor: Value) -> int:
    return sys.getrefcount(tensor._array)


def _count_one_holder() -> int:
    tensor = Value()
    tensor._array = np.empty(0)
    return _holders_of_array(tensor)


_ONE_HOLDER = _count_one_holder()  # measured, since Pythons differ in the references they count
