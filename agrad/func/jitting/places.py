"""The places that a function names, and where it found no tensor, or not all that may come.

Python state is fixed at the first call. But a `None` may become a tensor, a dict may gain one and
an array may be replaced, and then the function must be recorded anew.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from agrad.func.jitting.search import CONTAINERS, LONGEST_LIST, NUMBERS, WAY_IS_GONE, Path, Search
from agrad.graph.value import Value

Check: TypeAlias = tuple[Callable[[Any], Any], Path]  # what must stay the same, and of which place

_MOST_CHECKS = 500  # of each kind, nearest the function first; one takes about 0.5 us
_UNNAMED = ("", "args", "keywords", "__defaults__", "__kwdefaults__")  # used with no mention


class Places:
    """Called, it says whether they are as they were. `arguments` are those that are no arrays."""

    def __init__(self, search: Search, arguments: Sequence[Any]) -> None:
        self._alive = [x for x, _ in _named_arrays(search)]  # so that no id is used again
        given = _named_arrays(Search(arguments, search.names)) if self._alive else []
        checks = [
            *itertools.islice(_of_holders(search), _MOST_CHECKS),
            *itertools.islice(_of_numbers(search), _MOST_CHECKS),
            *[(_contents, path) for _, path in given],
        ]
        self._checks = []
        for key, path in checks:
            with contextlib.suppress(*WAY_IS_GONE):  # such as a slot that is not set
                self._checks.append((key, find := path.follower(), key(find())))

    def __call__(self) -> bool:
        try:
            for key, find, before in self._checks:
                if key(find()) != before:
                    return False
        except WAY_IS_GONE:
            return False
        return True


def _is_named(path: Path, search: Search) -> bool:
    if type(path.start) is FunctionType and len(path.hops) == 1:  # its defaults, which stay
        return False
    return bool(path.hops) and (path.name in search.names or path.name in _UNNAMED)


def _named_arrays(search: Search) -> list[tuple[Any, Path]]:
    arrays = [(x, path) for x, path in search.numbers if isinstance(x, np.ndarray)]
    return [(x, path) for x, path in arrays if _is_named(path, search)]


def _of_holders(search: Search) -> Iterator[Check]:
    for thing, paths in search.found.values():
        named = [path for path in paths if _is_named(path, search)]
        if isinstance(thing, CONTAINERS):
            if len(thing) <= LONGEST_LIST:
                is_full = 0 < len(thing) == len(_keys_of_objects(thing))
                yield from ((len if is_full else _keys_of_objects, path) for path in named)
        elif (named or not paths[0].hops) and _is_record(thing):
            yield _count_attributes, (named or paths)[0]


def _of_numbers(search: Search) -> Iterator[Check]:
    for thing, path in search.numbers:
        if _is_named(path, search) and not (path.watched and len(path.hops) == 1):
            yield id if isinstance(thing, np.ndarray) else type, path


def _is_record(thing: Any) -> bool:
    if callable(thing) or isinstance(thing, Value | ModuleType):
        return False
    return bool(type(thing).__dictoffset__)


def _is_plain(thing: Any) -> bool:
    """Whether it holds no tensor, now or later."""
    return isinstance(thing, NUMBERS) or (type(thing) is tuple and all(map(_is_plain, thing)))


def _keys_of_objects(container: Any) -> list[int]:
    """Where it may hold tensors. A log of numbers may grow without changing this."""
    if len(container) > LONGEST_LIST:
        return []
    pairs = list(container.items() if isinstance(container, dict) else enumerate(container))
    return [hash(key) for key, item in pairs if not _is_plain(item)]


def _count_attributes(thing: Any) -> int:
    return len(thing.__dict__)


def _contents(array: Any) -> Any:
    return isinstance(array, np.ndarray) and (array.shape, array.dtype, array.tobytes())
