"""Sending calls of a module to its twin, for as long as a `functional_call` lasts.

A twin's attributes lead to twins. But `forward` may also reach an original, through a global or
an object that the two share, and that would compute without the values that were given.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from agrad.graph.interpreter import Interpreter, unrepeatable
from agrad.modes import CALLS, MODE


class _Call(NamedTuple):
    twins: dict[int, Any]  # by the ids of their originals
    interpreter: Interpreter | None  # under which it began


@contextmanager
def redirecting(pairs: Iterable[tuple[Any, Any]]) -> Iterator[None]:
    """A block in which a call of the first module of a pair goes to the second."""
    twins = {id(module): twin for module, twin in pairs}
    CALLS.set((*CALLS.get(), _Call(twins, MODE.get().interpreter)))
    try:
        yield
    finally:
        twins.clear()  # a task that was started in the block keeps its copy of the context
        CALLS.set(tuple(call for call in CALLS.get() if call.twins))


def is_redirected(module: Any) -> bool:
    return any(id(module) in call.twins for call in CALLS.get())


def redirected(module: Any) -> Any:
    """The module to call in place of this one, which may be itself."""
    for twins, interpreter in CALLS.get():
        if id(module) in twins:
            module = twins[id(module)]
            if interpreter is not MODE.get().interpreter:  # a recording would outlast the twin
                unrepeatable("calls a module whose weights functional_call has replaced")
    return module
