"""The names that a recording depended on, and what the function did to them.

A replay reads a closed-over tensor afresh. If the program says `w = w - step`, that is another
tensor under the same name, so a replay must look the name up as the function would.
"""

from __future__ import annotations

import dis
import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from agrad.func.jitting.outside import Outside
from agrad.func.jitting.places import Places
from agrad.func.jitting.search import Path, Search, is_module
from agrad.func.jitting.steps import Assumption, Line, Refusal
from agrad.graph.value import Value
from agrad.graph.views import held_array


class Closure:
    """Searches before the function runs, so that it can tell afterwards what the run changed."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._roots = [function, *arguments]
        self.search = Search(self._roots)
        self._places = Places(self.search, arguments)
        self.modules = [
            thing
            for thing, paths in self.search.found.values()
            if is_module(thing) and not all(path.watched for path in paths)
        ]

    def finder(self, tensor: Value) -> Callable[[], Any]:
        """A function that gives the tensor that is then where this one is now."""
        paths = self.search.paths(tensor)
        if not paths:
            return weakref.ref(tensor)  # if it dies, whatever held it holds another
        return paths[0].follower() if len(paths) == 1 else functools.partial(_common_end, paths)

    def assumptions(self, read: Iterable[Value], held: Sequence[Value]) -> Iterator[Assumption]:
        """What must stay so for the finders of the tensors `read` to find what the function would.

        The steps hold the tensors in `held` themselves, so those must stay where they are.
        """
        yield self._places, True
        for thing in self._holders([*read, *held, *self.modules]):
            paths = self.search.paths(thing)
            open_paths = [path for path in paths if path.hops and not path.watched]
            if type(thing) is FunctionType or is_module(thing) or any(thing is x for x in held):
                yield from ((functools.partial(_leads_to, x, thing), True) for x in open_paths)
            elif open_paths and not isinstance(thing, Value):
                if len(paths) > 1:
                    yield functools.partial(_agree, paths), True
                if isinstance(thing, list | deque):  # as in `history[-1]`, or `for w in weights`
                    yield functools.partial(_length, paths[0]), len(thing)

    def changes(self, outside: Outside, follows: Callable[[Any], bool]) -> Refusal | None:
        """What has become of the names since the search, and would not in a replay."""
        before, after, written = self.search, Search(self._roots), outside.written()
        for tensor in [x for x, _ in outside.closed_over()]:
            for path in before.paths(tensor):
                if path.follow() is not tensor:
                    what = f"gives `{path.name}`, which it also reads, a new tensor"
                    return what, line_naming(path.name, before.codes)
        buffers = {id(tensor) for tensor in written if before.paths(tensor)}
        for tensor in after.instances(Value):
            if follows(held_array(tensor)) and id(tensor) not in buffers:
                name = after.paths(tensor)[0].name
                return f"stores a tensor in `{name}`", line_naming(name, after.codes)
        if any(id(tensor) not in buffers for tensor in written):
            return "updates a tensor that jit cannot find by name, and that may be new", None
        return None

    def _holders(self, things: list[Any]) -> Iterable[Any]:
        """These objects, and all that lie on the paths to them."""
        found: dict[int, Any] = {}
        while things:
            thing = things.pop()
            if id(thing) not in found:
                found[id(thing)] = thing
                things += [path.owner for path in self.search.paths(thing)]
        return found.values()


def line_naming(name: str, codes: Iterable[CodeType]) -> Line | None:
    """The first line among these functions that assigns to the name, or else that mentions it."""
    mentions = [
        (not instruction.opname.startswith("STORE"), code.co_filename, instruction.positions.lineno)
        for code in codes
        for instruction in dis.get_instructions(code)
        if instruction.argval == name and instruction.positions and instruction.positions.lineno
    ]
    return min(mentions, key=lambda mention: mention[0])[1:] if mentions else None


def _common_end(paths: list[Path]) -> Any:
    """If an object's names have parted ways, nobody knows which of them the function used."""
    found = paths[0].follow()
    return found if all(path.follow() is found for path in paths[1:]) else None


def _agree(paths: list[Path]) -> bool:
    return _common_end(paths) is not None


def _leads_to(path: Path, thing: Any) -> bool:
    return path.follow() is thing


def _length(path: Path) -> int | None:
    sequence = path.follow()
    return len(sequence) if isinstance(sequence, list | tuple | deque) else None
