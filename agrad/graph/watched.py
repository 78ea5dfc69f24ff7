"""Noticing every use of one tensor's array, at no cost to the others.

Ops read the slot `_array` directly. To get between, a tensor is moved for a while into a subclass
of its class, in which `_array` is a property.
"""

import functools
from collections.abc import Callable
from typing import Any

from agrad.graph.value import Value
from agrad.graph.views import held_array


@functools.cache
def watched_type(usual: Any, read: Callable[[Value], Any]) -> Any:
    """A subclass to assign to `__class__`, in which `tensor._array` gives `read(tensor)`."""
    members = {
        "__slots__": (),
        "__module__": usual.__module__,
        "__len__": lambda self: len(held_array(self)),
        "_array": property(read, Value.__dict__["_array"].__set__),
        "_usual_type": usual,
    }
    for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes"):  # no write changes these
        members[name] = property(functools.partial(_attribute, name))
    return type(usual.__name__, (usual,), members)


def usual_type(tensor: Value) -> Any:
    """The class of a tensor while it is not being watched."""
    return getattr(type(tensor), "_usual_type", type(tensor))


def _attribute(name: str, tensor: Value) -> Any:
    return getattr(held_array(tensor), name)
