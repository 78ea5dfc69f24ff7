"""Finding the ways by which a twin's code still leads to the original, to warn of them.

A twin's attributes and closures are its own, but globals and other objects are shared. The search
follows the names that the user's code reads, and runs none of that code.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

import numpy as np

from agrad import Tensor
from agrad.errors import is_library_file
from agrad.nn.tree import ATOMS, CONTAINERS, Tree, entries

_MOST_ITEMS = 1_000  # of a container that is searched; a longer one is a data set
_VARIABLES = ("LOAD_GLOBAL", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_INERT = ("append", "extend", "shape", "dtype")  # `x.append` uses none of the weights in `x`
_GIVE_WEIGHTS = frozenset({"forward", "parameters", "named_parameters", "buffers", "state_dict"})
_STANDARD_LIBRARY = os.path.dirname(os.__file__)

Names = frozenset[str]


class _Way(NamedTuple):
    thing: Any
    names: Names  # the attributes that the code which holds it reads, of any object
    text: str


def find_stray(
    starts: Iterable[tuple[str, Any]],
    dead_ends: set[int],
    stand_in: Callable[[Any], Any],
    calls_are_redirected: bool,
) -> str | None:
    """The way from one of `starts` to a module or a tensor that has a stand-in, if there is one."""
    todo = deque(_Way(thing, frozenset(), text) for text, thing in starts)
    seen: dict[tuple[int, Names], Any] = {}  # it keeps them alive, so that no id is used again
    while todo:
        thing, names, text = way = todo.popleft()
        if type(thing) in ATOMS or id(thing) in dead_ends or (id(thing), names) in seen:
            continue
        seen[id(thing), names] = thing
        if isinstance(thing, Tensor | Tree) and stand_in(thing) is not thing:
            if isinstance(thing, Tensor) or not calls_are_redirected or names & _GIVE_WEIGHTS:
                return text
            todo += _attributes(way)
            todo += [_Way(x, names, f"{text}.{name}") for name, x in thing.named_children()]
        elif not isinstance(thing, Tensor | np.ndarray):
            todo += _inside(way)
    return None


@functools.lru_cache(256)
def users_methods(kind: type) -> list[tuple[str, Any]]:
    """Those that may run in a twin: the user's own, apart from `__init__` and its like."""
    return [
        (name, method)
        for base in kind.__mro__
        for name, member in vars(base).items()
        if (name == "__call__" or not name.startswith("__")) and (method := _function(member))
    ]


def _inside(way: _Way) -> Iterator[_Way]:
    thing, names, text = way
    if isinstance(thing, MethodType):
        yield _Way(thing.__func__, frozenset(), text)
        yield from _attributes(_Way(thing.__self__, _names_of(thing.__func__), f"{text}: self"))
    elif isinstance(thing, CONTAINERS):
        items = entries(thing) if len(thing) <= _MOST_ITEMS else ()
        yield from (_Way(item, names, f"{text}[{key!r:.30}]") for key, item in items)
    elif type(thing) is functools.partial:
        yield _Way(thing.func, frozenset(), text)
        yield _Way((*thing.args, *thing.keywords.values()), _names_of(thing.func), f"{text}: args")
    elif isinstance(thing, FunctionType):
        yield from _variables(thing, text)
    elif (inner := _wrapped(thing)) is not None:
        yield _Way(inner, frozenset(), text)
    else:
        yield from _attributes(way)
        if callable(thing) and not isinstance(thing, type):
            kind: type = type(thing)
            for name, method in users_methods(kind):
                if name in ("__call__", "forward"):
                    yield _Way(MethodType(method, thing), frozenset(), text)
        if isinstance(thing, Tree):
            yield from (_Way(x, names, f"{text}.{name}") for name, x in thing._members())


def _variables(function: FunctionType, text: str) -> Iterator[_Way]:
    code = function.__code__
    # A library's function is no way to the model, unless it is a decorator's, around the user's.
    variables, names = _reads(code) if _is_users(code) else (code.co_freevars, frozenset())
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in variables:
        if name not in cells:
            yield _Way(function.__globals__.get(name), names, f"{text}: {name}")
        elif cells[name] != CellType():  # which has no value yet
            yield _Way(cells[name].cell_contents, names, f"{text}: {name}")
    yield _Way((function.__defaults__, function.__kwdefaults__), names, f"{text}: defaults")


def _attributes(way: _Way) -> Iterator[_Way]:
    thing, names, text = way
    own = _vars(thing)
    for name in sorted(names):
        if name in own:
            yield _Way(own[name], names, f"{text}.{name}")
        elif hasattr(type(thing), name):
            value = inspect.getattr_static(type(thing), name, None)
            if type(value) is MemberDescriptorType:
                value = getattr(thing, name, None)
            elif method := _function(value):
                value = MethodType(method, thing)
            yield _Way(value, names, f"{text}.{name}")


def _vars(thing: Any) -> Mapping[str, Any]:
    return vars(thing) if type(thing).__dictoffset__ else {}


def _wrapped(thing: Any) -> Any:
    """What a decorator or a transform was applied to."""
    if isinstance(thing, property):
        return thing.fget
    return _vars(thing).get("fun" if isinstance(thing, functools.partial) else "__wrapped__")


def _function(thing: Any) -> Any:
    """The user's function that this is or wraps, or None."""
    while (inner := _wrapped(thing)) is not None:
        thing = inner
    return thing if isinstance(thing, FunctionType) and _is_users(thing.__code__) else None


def _names_of(thing: Any) -> Names:
    return _reads(function.__code__)[1] if (function := _function(thing)) else frozenset()


def _is_users(code: CodeType) -> bool:
    file = code.co_filename
    return not (
        is_library_file(file) or "site-packages" in file or file.startswith(_STANDARD_LIBRARY)
    )


@functools.lru_cache(1024)
def _reads(code: CodeType) -> tuple[list[str], Names]:
    """The outer variables and the attributes that this code reads, with the functions inside it."""
    pairs = itertools.pairwise(dis.get_instructions(code))
    loads = [x for x, then in pairs if then.opname not in _ATTRIBUTES or then.argval not in _INERT]
    variables = {x.argval for x in loads if x.opname in _VARIABLES}
    names = {x.argval for x in loads if x.opname in _ATTRIBUTES}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            variables.update(_reads(inner)[0])
            names.update(_reads(inner)[1])
    return sorted(variables - set(code.co_cellvars)), frozenset(names)
