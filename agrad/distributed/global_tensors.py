"""Tensors in a module's globals, which pickling by name would leave behind.

A worker that imports a function gets that module's tensors afresh, and their gradients would stay
on the worker. The client sends the plain cases by value, and the worker refuses the others.
"""

from __future__ import annotations

import gc
import itertools
import sys
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from dask.utils import funcname

import agrad as ag
from agrad import nn

_ITEMS = 32  # of a global container are looked at on the client, to bound the cost of a call


def uses_global_tensors(thing: Any) -> bool:
    """Whether this is a function that names a global tensor, itself or through a neighbour."""
    if type(thing) is not FunctionType:
        return False
    scope, waiting, seen = thing.__globals__, [thing], {thing}
    while waiting:
        for name in _names(waiting.pop().__code__):
            value = scope.get(name)
            if type(value) is FunctionType and value.__globals__ is scope and value not in seen:
                seen.add(value)
                waiting.append(value)
            elif _has_tensors(value):
                return True
    return False


def unimportable_copy(function: FunctionType) -> FunctionType:
    """A function's twin. Its name leads to another object, so it is pickled with its globals."""
    twin = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
    return twin


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _has_tensors(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(itertools.islice(value.values(), _ITEMS))
    items = value[:_ITEMS] if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, ag.Tensor | nn.Module) for item in items)


class _Census:
    """The leaves that live in this process, counted when there may be new ones.

    A count walks the heap, so it is taken for each new function and after each import.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counted: dict[Hashable, int] = {}  # by function: how many modules there were
        self._leaves: list[weakref.ref[ag.Tensor]] = []

    def leaves(self, function: Hashable) -> list[ag.Tensor]:
        with self._lock:
            if self._counted.get(function) != len(sys.modules):
                self._counted[function] = len(sys.modules)
                found = gc.get_referrers(*_with_subclasses(ag.Tensor))
                self._leaves = [weakref.ref(x) for x in found if _is_leaf(x)]
            return [x for ref in self._leaves if (x := ref()) is not None and x.requires_grad]

    def forget(self, function: Hashable) -> None:
        with self._lock:
            self._counted.pop(function, None)


def _with_subclasses(cls: type[ag.Tensor]) -> list[type[ag.Tensor]]:
    return [cls, *(x for child in cls.__subclasses__() for x in _with_subclasses(child))]


def _is_leaf(thing: Any) -> bool:
    # Another thread may be half way through making it.
    return isinstance(thing, ag.Tensor) and getattr(thing, "requires_grad", False) and thing.is_leaf


_CENSUS = _Census()


def _leaves_in(data: Any) -> list[ag.Tensor]:
    """The leaves in objects that Dask has brought here, perhaps after the last count."""
    leaves, waiting, seen = [], [data], set()
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, ag.Tensor):
            leaves += [thing] if _is_leaf(thing) else []
        elif id(thing) not in seen and not isinstance(thing, type | ModuleType):
            seen.add(id(thing))
            # A function's globals lead to the whole process, which is the count's job.
            parts = (
                [thing.__closure__, thing.__defaults__, thing.__kwdefaults__]
                if type(thing) is FunctionType
                else gc.get_referents(thing)
            )
            waiting += filter(gc.is_tracked, parts)
    return leaves


def refuse_strays(
    function: Any, outputs: Sequence[ag.Tensor], sent: Sequence[ag.Tensor], data: Any
) -> None:
    """Raise if the outputs depend on a leaf that lives on this worker, and was not sent to it."""
    identity = getattr(function, "__code__", None) or funcname(function)
    known = {id(x) for x in sent}
    candidates = (*_CENSUS.leaves(identity), *_leaves_in([data, outputs]))
    strays = [x for x in candidates if id(x) not in known]
    for stray in _reached(outputs, strays):
        # What a Function saves is another object for the same leaf.
        if not _reached([stray], [x for x in sent if x.requires_grad]):
            _CENSUS.forget(identity)  # whatever made this one may make another
            raise ag.NotDifferentiableError(
                f"fn used a tensor of shape {stray.shape} that requires grad and lives on the "
                "worker: in a future, say, or in a module that the worker imported. Its gradient "
                "would be lost. Pass the tensor, or the model that holds it, as an argument. If it "
                "needs no gradient, use t.detach()."
            )


def _reached(outputs: Sequence[ag.Tensor], leaves: Sequence[ag.Tensor]) -> list[ag.Tensor]:
    if not leaves:
        return []
    seeds = [x.detach() for x in outputs]
    grads = ag.grad_sync(outputs, leaves, seeds, retain_graph=True, allow_unused=True)
    return [leaf for leaf, grad in zip(leaves, grads, strict=True) if grad is not None]
