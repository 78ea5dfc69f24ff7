"""What a function can reach through its closure and globals, and how to get there again.

A replay reads a closed-over tensor afresh. If the program says `w = w - step`, that is another
tensor under the same name, so a replay must look the name up as the function would.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import operator
import pickle
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from agrad.errors import is_library_file
from agrad.func.jitting.steps import Line
from agrad.graph.value import Value

_MOST_OBJECTS = 20_000  # that one search looks at; it may meet a whole data set in a list
_LONGEST_LIST = 1_000
_NUMBERS = (bool, int, float, complex, str, bytes, np.ndarray, np.generic, type(None))

Hop = Callable[[Any], Any]
Path = tuple[Any, tuple[Hop, ...], str]  # where it starts, the way from there, the last name on it


class Reachable:
    """Searches before the function runs, so that it can tell afterwards what the run changed."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._found: dict[int, tuple[Any, list[Path]]] = {}  # tensors and modules, by id
        self._generators: list[tuple[Any, str, Any]] = []
        self._watch(random, "random")
        self._watch(np.random.get_bit_generator(), "random")  # type: ignore[attr-defined]
        todo: deque[tuple[Any, Path, bool]] = deque((x, (x, (), ""), False) for x in roots)
        seen: set[int] = set()
        while todo and len(seen) < _MOST_OBJECTS:
            thing, path, in_module = todo.popleft()
            is_module = hasattr(type(thing), "named_parameters")
            if isinstance(thing, Value) or (is_module and not in_module):
                self._found.setdefault(id(thing), (thing, []))[1].append(path)
            if id(thing) in seen or isinstance(thing, Value):
                continue
            seen.add(id(thing))
            if isinstance(thing, np.random.Generator | np.random.RandomState | random.Random):
                self._watch(thing, path[2])
                continue
            for hop, name, item in _neighbours(thing):
                if not isinstance(item, _NUMBERS):
                    way = (path[0], (*path[1], hop), name or path[2])
                    todo.append((item, way, in_module or is_module))

    def finder(self, tensor: Value) -> Callable[[], Any]:
        """A function that gives the tensor that is then where this one is now."""
        if id(tensor) not in self._found:
            return lambda: tensor
        first, *others = self._found[id(tensor)][1]
        if not others:
            return functools.partial(_follow, first)

        def find() -> Any:
            found = _follow(first)
            # If its names have parted ways, nobody knows which of them the function used.
            return found if all(_follow(path) is found for path in others) else None

        return find

    def assumptions(self) -> Iterator[tuple[Callable[[], object], object]]:
        """That each name of a module still means that module. The module watches its own inside."""
        for thing, paths in self._found.values():
            if not isinstance(thing, Value):
                for path in paths:
                    yield functools.partial(_leads_to, path, thing), True

    def changes(
        self, codes: Iterable[CodeType], used: Iterable[Any]
    ) -> tuple[str, Line | None] | None:
        """What the run did that a replay would not, and where. It has `used` these tensors."""
        for generator, name, state in self._generators:
            if _state_of(generator) != state:
                return "draws random numbers itself", _line_naming(name, codes)
        for tensor in used:
            for path in self._found.get(id(tensor), (None, ()))[1]:
                # Under `compute`, it may have been another task that did so.
                if _follow(path) is not tensor and (line := _line_naming(path[2], codes, True)):
                    return f"gives `{path[2]}`, which it also reads, a new tensor", line
        return None

    def _watch(self, generator: Any, name: str) -> None:
        if not isinstance(generator, random.SystemRandom):
            self._generators.append((generator, name, _state_of(generator)))


def _state_of(generator: Any) -> Any:
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    return pickle.dumps(generator)


def _follow(path: Path) -> Any:
    thing = path[0]
    try:
        for hop in path[1]:
            thing = hop(thing)
    except (LookupError, AttributeError, TypeError, ValueError):  # the way is no longer there
        return None
    return thing


def _leads_to(path: Path, thing: Any) -> bool:
    return _follow(path) is thing


def _neighbours(thing: Any) -> Iterator[tuple[Hop, str, Any]]:
    """What an object holds: each with the way to it, and its name if it has one."""
    if isinstance(thing, dict):
        if len(thing) <= _LONGEST_LIST:
            yield from ((operator.itemgetter(key), "", x) for key, x in thing.copy().items())
    elif isinstance(thing, list | tuple | deque):
        if len(thing) <= _LONGEST_LIST:
            yield from ((operator.itemgetter(i), "", x) for i, x in enumerate(list(thing)))
    elif isinstance(thing, FunctionType):
        yield from _names_of(thing)
    elif isinstance(thing, MethodType):
        yield from _attributes(thing, ("__self__", "__func__"))
    elif not isinstance(thing, type | ModuleType):
        if isinstance(thing, functools.partial):
            yield from _attributes(thing, ("args", "keywords"))
            if not hasattr(thing, "fun"):  # a transform's `func` is agrad's own, with its cache
                yield from _attributes(thing, ("func",))
        attributes = getattr(thing, "__dict__", None)
        if type(attributes) is dict:
            names = [
                name for name in attributes.copy() if type(name) is str and name.isidentifier()
            ]
            yield from ((operator.attrgetter(name), name, attributes.get(name)) for name in names)
        for name in ("forward", "__call__"):
            if isinstance(method := getattr(type(thing), name, None), FunctionType):
                yield functools.partial(_constant, method), name, method


def _attributes(thing: Any, names: Iterable[str]) -> Iterator[tuple[Hop, str, Any]]:
    return ((operator.attrgetter(name), "", getattr(thing, name)) for name in names)


def _names_of(function: FunctionType) -> Iterator[tuple[Hop, str, Any]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            yield functools.partial(_contents, cell), name, cell.cell_contents
    if not is_library_file(code.co_filename) and "site-packages" not in code.co_filename:
        yield from _attributes(function, ("__defaults__", "__kwdefaults__"))
        scope = function.__globals__
        for name in {name: None for inner in _codes_in(code) for name in inner.co_names}:
            if name in scope:
                yield functools.partial(_global, scope, name), name, scope[name]


def _contents(cell: Any, function: Any) -> Any:
    return cell.cell_contents


def _global(scope: dict[str, Any], name: str, function: Any) -> Any:
    return scope[name]


def _constant(value: Any, owner: Any) -> Any:
    return value


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _line_naming(name: str, codes: Iterable[CodeType], stores: bool = False) -> Line | None:
    """The first line among these functions that mentions the name, or that assigns to it."""
    for code in codes:
        for instruction in dis.get_instructions(code):
            mentions = instruction.argval == name
            if stores:
                kind = instruction.opname
                mentions = kind == "STORE_SUBSCR" or (mentions and kind.startswith("STORE"))
            if mentions and instruction.positions and instruction.positions.lineno:
                return code.co_filename, instruction.positions.lineno
    return None
