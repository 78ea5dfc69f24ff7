"""Telling `jit` which Python state a module's ops depend on. See Note [Interpreters]."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from agrad.graph.interpreter import Interpreter
from agrad.modes import CALLS, MODE
from agrad.nn.hooks import Hooks
from agrad.nn.redirection import is_redirected
from agrad.nn.tree import CONTAINERS, entries, search

if TYPE_CHECKING:
    from agrad.nn.module import Module


class _Unchanged:
    """Called, it says whether a module still holds the very objects that it held at first.

    So `training`, settings, parameters and submodules are all covered, and a module that goes back
    to an earlier state, as after `eval()` and `train()`, gets that state's program again.
    """

    def __init__(self, module: Module) -> None:
        attributes = vars(module)
        # Make now the attributes that come on first use, so that their coming is no change.
        attributes.setdefault("training", module.training)
        self._hooks: Hooks = attributes.setdefault("_hook_registry", Hooks())
        self._applying = self._hooks.applying()
        self._module = module
        self._values = list(attributes.values())
        self._containers = [(x, _contents(x)) for x in _mutable_containers(self._values)]

    def __call__(self) -> bool:
        if CALLS.get() and is_redirected(self._module):
            return False
        if not _same(vars(self._module).values(), self._values):
            return False
        for container, contents in self._containers:
            if not _same(_contents(container), contents):
                return False
        return not (self._hooks.all or self._applying) or self._hooks.applying() == self._applying


def assume_unchanged(module: Module) -> None:
    """Say that the ops to come depend on this module, and on every module inside it.

    Those inside count although they may not be called: a `forward` may read their weights itself.
    """
    interpreter = MODE.get().interpreter
    if interpreter is None or not interpreter.tracing:
        return
    told = _told(interpreter)

    def is_known(module: Module) -> bool:
        return id(module) in told and told[id(module)]()

    if not is_known(module):
        for _, inner in module._subtree():
            if not is_known(inner):
                told[id(inner)] = _Unchanged(inner)
                interpreter.assume(told[id(inner)])


def assume_nothing(twins: Iterable[Module]) -> None:
    """Say that these modules were made by the function that is being recorded, for its own use."""
    interpreter = MODE.get().interpreter
    if interpreter is not None and interpreter.tracing:
        for twin in twins:
            _told(interpreter)[id(twin)] = _while_alive(twin)


def _told(interpreter: Interpreter) -> dict[int, Callable[[], bool]]:
    """By a module's id: whether what this interpreter knows of it still holds.

    So a layer in a loop is told of once. It is kept on the interpreter, to go when that goes.
    """
    told: dict[int, Callable[[], bool]] = vars(interpreter).setdefault("_modules_told", {})
    return told


def _while_alive(module: Module) -> Callable[[], bool]:
    reference = weakref.ref(module)  # once it is gone, another module may get its id
    return lambda: reference() is not None


def _same(now: Any, before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _mutable_containers(values: Iterable[Any]) -> Iterator[Any]:
    """The lists and dicts that hold modules or parameters, or that are empty and so may yet."""
    for value in values:
        if isinstance(value, CONTAINERS) and (not value or next(search("", value), None)):
            if not isinstance(value, tuple):
                yield value
            yield from _mutable_containers(item for _, item in entries(value))
