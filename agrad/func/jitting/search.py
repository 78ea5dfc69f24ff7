"""A search of all that a function can reach through its closure, its globals and their insides.

It keeps the *path* to each object, so that a replay can look a name up as the function would.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from agrad.errors import is_library_file, user_frame

_MOST_OBJECTS = 20_000  # that one search looks at; it may meet a whole data set in a list
LONGEST_LIST = 1_000
NUMBERS = (bool, int, float, complex, str, bytes, np.ndarray, np.generic, type(None))
CONTAINERS = (dict, list, tuple, deque)
_WRAPPERS = {
    MethodType: ("__self__", "__func__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.partial: ("func", "args", "keywords"),
}
WAY_IS_GONE = (LookupError, AttributeError, TypeError, ValueError)  # what a hop may raise
_CONTENTS = operator.attrgetter("cell_contents")


class Path(NamedTuple):
    """The way to an object. It starts anew at each function and each `nn.Module`.

    Attributes:
        name: The last name on it.
        owner: The object that holds this one.
        watched: It lies inside an `nn.Module`, which tells by itself when it changes.
    """

    start: Any
    hops: tuple[Callable[[Any], Any], ...] = ()
    name: str = ""
    owner: Any = None
    watched: bool = False

    def follow(self) -> Any:
        """What is there now, or None if the way is gone."""
        thing = self.start
        try:
            for hop in self.hops:
                thing = hop(thing)
        except WAY_IS_GONE:
            return None
        return thing

    def follower(self) -> Callable[[], Any]:
        """A quicker `follow`, which may raise one of `WAY_IS_GONE` instead of giving None."""
        return functools.partial(self.hops[0], self.start) if len(self.hops) == 1 else self.follow

    def then(self, hop: Callable[[Any], Any], owner: Any, name: str = "") -> Path:
        return Path(self.start, (*self.hops, hop), name or self.name, owner, self.watched)


Links = Iterator[tuple[Any, Path]]


def is_module(thing: Any) -> bool:
    """Whether it is an `nn.Module`. `func` lies below `nn`, and cannot import it."""
    return hasattr(type(thing), "_assume_unchanged")


class Search:
    """Of classes and Python modules, it takes only the attributes that the code found names.

    Attributes:
        found: By id, each object with every path to it.
        numbers: Each array with its path. Each number, text and None too, except in containers.
        codes: Of the user's functions that it found.
        names: All that those mention.
    """

    def __init__(self, roots: Iterable[Any], names: Iterable[str] = ()) -> None:
        self.found: dict[int, tuple[Any, list[Path]]] = {}
        self.numbers: list[tuple[Any, Path]] = []
        self.codes: list[CodeType] = []
        self.names = {"forward", "__call__", "__getitem__", *names}
        self._unnamed: dict[str, list[tuple[Any, Path]]] = {}  # attributes that no code names yet
        self._package = _package_of(user_frame(sys._getframe()).f_globals)
        todo = deque((root, Path(root)) for root in roots)
        while todo and len(self.found) < _MOST_OBJECTS:
            thing, path = todo.popleft()
            if issubclass(type(thing), NUMBERS):
                self.numbers.append((thing, path))
                continue
            _, paths = self.found.setdefault(id(thing), (thing, []))
            paths.append(path)
            if len(paths) == 1:
                todo += self._inside(thing, path)

    def instances(self, kind: Any) -> list[Any]:
        return [thing for thing, _ in self.found.values() if issubclass(type(thing), kind)]

    def paths(self, thing: Any) -> list[Path]:
        return self.found[id(thing)][1] if id(thing) in self.found else []

    def _inside(self, thing: Any, path: Path) -> Links:
        if isinstance(thing, FunctionType):
            yield from self._inside_function(thing)
        elif isinstance(thing, ModuleType):
            if _is_users(vars(thing), self._package):
                yield from self._if_named(thing, path, vars(thing).copy())
        elif isinstance(thing, type):
            yield from self._if_named(thing, path, self._members(thing))
        else:
            if isinstance(thing, CONTAINERS) and len(thing) <= LONGEST_LIST:
                yield from _items(thing, path)
            yield from self._inside_object(thing, path)

    def _inside_function(self, function: FunctionType) -> Links:
        code, scope = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it has no value yet
                yield cell.cell_contents, Path(cell, (_CONTENTS,), name, function)
        if not _is_users(scope, self._package):
            return
        yield from _attributes(function, Path(function), ("__defaults__", "__kwdefaults__"))
        codes = list(_codes_in(code))
        self.codes += codes
        for name in dict.fromkeys(name for inner in codes for name in inner.co_names):
            self.names.add(name)
            yield from self._unnamed.pop(name, ())
            if name in scope:
                yield scope[name], Path(scope, (operator.itemgetter(name),), name, function)
        self.names.update(code.co_freevars)

    def _inside_object(self, thing: Any, path: Path) -> Links:
        kind: type = type(thing)
        slots, bases = _layout(kind, self._package)
        own = vars(thing).copy() if kind.__dictoffset__ else {}
        if not (own or slots or bases):
            return
        outside = Path(thing) if is_module(thing) else path._replace(watched=False)
        inside = Path(thing, watched=True) if is_module(thing) else outside
        yield from _attributes(thing, inside, slots)
        for name, value in own.items():
            # `attrgetter` would split a name at a dot.
            if type(name) is str and "." not in name:
                yield value, inside.then(operator.attrgetter(name), thing, name)
        inherited = {name: value for name, value in self._members(kind).items() if name not in own}
        yield from self._if_named(thing, outside, inherited)

    def _if_named(self, thing: Any, path: Path, attributes: dict[str, Any]) -> Links:
        for name, value in attributes.items():
            if hasattr(type(value), "__get__") and not isinstance(thing, ModuleType):  # a method
                link = value, Path(value, (), name, thing)
            else:
                link = value, path.then(operator.attrgetter(name), thing, name)
            if name in self.names:
                yield link
            else:
                self._unnamed.setdefault(name, []).append(link)

    def _members(self, kind: type) -> dict[str, Any]:
        """What the user's classes among the bases of this one define."""
        bases = _layout(kind, self._package)[1]
        return {name: value for base in bases for name, value in vars(base).copy().items()}


@functools.lru_cache(256)
def _layout(kind: type, package: str) -> tuple[list[str], list[type]]:
    """What a class's instances hold outside their `__dict__`, and its bases that are the user's."""
    # By the exact type, since a transform is a `partial` whose `func` is agrad's, with its cache.
    slots, bases = [*_WRAPPERS.get(kind, ())], []
    for base in reversed(kind.__mro__):
        module = sys.modules.get(base.__module__)
        if module is None or _is_users(vars(module), package):
            bases.append(base)
        for name, value in vars(base).items() if "__slots__" in vars(base) else ():
            if type(value) is MemberDescriptorType and (base in bases or name[0] != "_"):
                slots.append(name)
    return slots, bases


def _is_users(scope: dict[str, Any], package: str) -> bool:
    """Whether these are the globals of the user's code. It may be installed, as this `package`."""
    file = scope.get("__file__") or ""
    if is_library_file(file):
        return False
    if "site-packages" in file:
        return _package_of(scope) == package
    return _package_of(scope) not in sys.stdlib_module_names


def _package_of(scope: dict[str, Any]) -> str:
    return str(scope.get("__name__")).partition(".")[0]


def _items(thing: Any, path: Path) -> Links:
    pairs = list(thing.items() if isinstance(thing, dict) else enumerate(thing))
    for key, item in pairs:
        if issubclass(type(item), np.ndarray) or not issubclass(type(item), NUMBERS):
            yield item, path.then(operator.itemgetter(key), thing)


def _attributes(thing: Any, path: Path, names: Iterable[str]) -> Links:
    for name in names:
        yield getattr(thing, name, None), path.then(operator.attrgetter(name), thing, name)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)
