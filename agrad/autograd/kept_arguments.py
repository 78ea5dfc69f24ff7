"""Arrays and tensors that a `Function` got inside a list or a dict, and left in its context.

Other arguments are snapshots. A list or a dict is passed as it is, since `forward` and `backward`
may be meant to add to it. So the caller can change what is inside before `backward` reads it.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from agrad.errors import StaleGradientWarning, warn
from agrad.graph.value import Value, alias
from agrad.graph.views import held_array, path_to
from agrad.tensors.conversion import read_only


class KeptArguments:
    """Those arrays as they were when `forward` ended."""

    def __init__(self, attributes: dict[str, Any], containers: list[Any]) -> None:
        """`attributes` are the context's, and `containers` come from `containers_in`."""
        inside = [x for container in containers for x in _contents(container)]
        self._shared = {id(x) for x in inside if not _is_array(x)}
        self._owners = {id(_owner(x)) for x in inside if _is_array(x)}
        self._copies: list[tuple[Any, Any, Any, Any]] = []  # holder, key, mark and copy
        self._marks: list[tuple[Any, Any, Any]] = []  # in the caller's own containers
        if self._owners:
            self._watch(attributes, set())

    def __bool__(self) -> bool:
        return bool(self._copies or self._marks)

    def restore(self, function: str) -> None:
        """Before `backward`: undo changes to what it will read, and warn where that is not ours."""
        for holder, key, (kept, mark), copy in self._copies:
            # A view of a tensor keeps its values, but would warn that it is stale.
            if _get(holder, key) is kept and (isinstance(kept, Value) or _mark(kept) != mark):
                holder[key] = copy
        for holder, key, mark in self._marks:
            if (now := _get(holder, key)) is not None and _mark(now) != mark:
                warn(
                    f"`{function}.forward` left a {type(holder).__name__} that it was given in "
                    f"ctx, and its item {key!r} has changed since. If backward reads that, the "
                    "gradient is wrong. Keep the item itself in ctx, or pass it as an argument of "
                    "its own. If the change is meant, hold the item in an object's attribute.",
                    StaleGradientWarning,
                )
                return

    def _watch(self, holder: Any, seen: set[int], shared: bool = False) -> None:
        seen.add(id(holder))
        shared = shared or id(holder) in self._shared
        for key, x in _items(holder):
            if not _is_array(x):
                if isinstance(x, list | tuple | dict) and id(x) not in seen:
                    self._watch(x, seen, shared)
            elif id(_owner(x)) in self._owners:
                if shared or isinstance(holder, tuple):
                    self._marks.append((holder, key, _mark(x)))
                else:
                    copy = alias(x) if isinstance(x, Value) else read_only(x.copy())
                    self._copies.append((holder, key, (x, _mark(x)), copy))


def containers_in(args: Iterable[Any]) -> Iterator[Any]:
    """The containers among a Function's arguments whose items are not snapshots."""
    for x in args:
        if type(x) is tuple:
            yield from containers_in(x)
        elif isinstance(x, list | tuple | dict):
            yield x


def _contents(x: Any) -> Iterator[Any]:
    """A container, and the containers and arrays in it."""
    yield x
    for _, item in _items(x):
        if _is_array(item):
            yield item
        elif isinstance(item, list | tuple | dict):
            yield from _contents(item)


def _items(holder: Any) -> list[tuple[Any, Any]]:
    return list(holder.items() if isinstance(holder, dict) else enumerate(holder))


def _get(holder: Any, key: Any) -> Any:
    if isinstance(holder, dict):
        return holder.get(key)
    return holder[key] if key < len(holder) else None


def _is_array(x: Any) -> bool:
    return isinstance(x, Value) or (type(x) is np.ndarray and not x.dtype.hasobject)


def _owner(x: Any) -> Any:
    """What a write must go to, to change `x`."""
    if isinstance(x, Value):
        return path[0].base if (path := path_to(x)) else x
    return x if x.base is None else x.base


def _mark(x: Any) -> Any:
    """Differs once the values do."""
    if isinstance(x, Value):
        return _Identity(held_array(x))  # an array that something else holds is never written
    if not _is_array(x):
        return None
    return x.shape, zlib.crc32(np.ascontiguousarray(x).reshape(-1).view(np.uint8).data)


class _Identity:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._array is self._array
