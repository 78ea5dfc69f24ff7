"""Twins: copies of a tree of modules that hold other tensors, and share everything else.

`snapshot` and `functional_call` both make one. The original is never touched, so any number of
tasks may use it, or make twins of it, meanwhile.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import operator
import weakref
from collections.abc import Iterator, Mapping
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from agrad import Tensor
from agrad.errors import warn
from agrad.forks import GRAPH_LOCK
from agrad.nn.assumptions import assume_nothing, assume_unchanged
from agrad.nn.hooks import Hooks
from agrad.nn.parameter import fixed
from agrad.nn.strays import find_stray, users_methods
from agrad.nn.tree import ATOMS, CONTAINERS, Tree, entries

if TYPE_CHECKING:
    from agrad.nn.module import Module

M = TypeVar("M", bound="Module")
Place: TypeAlias = tuple[int, str]  # a module's id, and a tensor's name within that module

_BINDABLE = (MethodType, FunctionType, functools.partial)


class Twins:
    """A twin for `root` and for each module inside it. They are empty until `fill`."""

    def __init__(self, root: Module) -> None:
        assume_unchanged(root)
        self.pairs = [(module, object.__new__(type(module))) for _, module in root._subtree()]
        # By the id of an original: what stands for it in the twins.
        self._new: dict[int, Any] = {id(module): twin for module, twin in self.pairs}
        self._alive: list[Any] = []  # the originals in `_new`, so that no id is used again
        self._by_place: Mapping[Place, Tensor] = {}

    def fill(self, by_id: Mapping[int, Tensor], by_place: Mapping[Place, Tensor]) -> Module:
        """Give the root's twin. A tensor is replaced everywhere by its id, or in one place."""
        self._new |= by_id
        self._by_place = by_place
        for module, twin in self.pairs:
            for name, value in vars(module).copy().items():
                vars(twin)[name] = self._translated(value, module, name)
            if isinstance(state := object.__getstate__(module), tuple):  # a subclass has slots
                for name, value in state[1].items():
                    object.__setattr__(twin, name, self._translated(value, module, name))
        assume_nothing(twin for _, twin in self.pairs)
        return self.pairs[0][1]

    def warn_of_strays(self, calls_are_redirected: bool) -> None:
        """After `fill`: warn if the twins' code can still get at the original's weights."""
        starts = [start for _, twin in self.pairs for start in _code_of(twin)]
        # Twins that share no object with the original lead only to each other.
        share = not all(isinstance(x, (*CONTAINERS, Hooks, Tensor)) for x in self._alive)
        dead_ends = set() if share else {id(twin) for _, twin in self.pairs}
        if way := find_stray(starts, dead_ends, self._member, calls_are_redirected):
            warn(
                f"the code of this module reaches the original ({way}), so a snapshot or a "
                "functional_call would use the original's weights there. Reach them through "
                "`self` in a method of the model, or through a hook's `module` argument.",
                RuntimeWarning,
            )

    def _translated(self, value: Any, module: Module, name: str) -> Any:
        """What the twin of `module` has in place of `value`: the same, if it leads to no member."""
        if type(value) in ATOMS:
            return value
        if self._by_place and (id(module), name) in self._by_place:
            return self._by_place[id(module), name]
        if id(value) not in self._new:
            self._alive.append(value)
            self._new[id(value)] = value  # for a function that refers to itself
            self._new[id(value)] = self._rebuilt(value, module, name)
        return self._new[id(value)]

    def _member(self, value: Any, inside: tuple[Any, ...] = ()) -> Any:
        """`_translated` for what a hook holds. It collects into the rest, so that is not copied."""
        if isinstance(value, Tree | Tensor):
            return self._new.get(id(value), value)
        if type(value) not in _BINDABLE or value in inside:  # a function may refer to itself
            return value
        return _rebound(value, lambda part: self._member(part, (*inside, value)))

    def _rebuilt(self, value: Any, module: Module, name: str) -> Any:
        def translated(part: Any) -> Any:
            return self._translated(part, module, f"{name}()")

        if isinstance(value, CONTAINERS):
            items = [
                (key, item, self._translated(item, module, f"{name}.{key}"))
                for key, item in entries(value)
            ]
            return _changed(value, {key: new for key, old, new in items if new is not old})
        if type(value) is Hooks:
            return value.for_twin(self._member)
        if type(value) is weakref.ref:
            twin = self._new.get(id(value()), value())
            return value if twin is value() else weakref.ref(twin)
        if isinstance(value, type):
            return value
        if not callable(value):
            return _with_fields(value, translated)
        # A callable that is bound to the original would compute with the original's weights.
        if type(value) in _BINDABLE:
            return _rebound(value, translated)
        attributes = getattr(value, "__dict__", None)
        if translated(attributes) is attributes:
            return value
        if isinstance(value, Tree):  # a module outside this tree, which a closure has led to
            outside = object.__new__(type(value))
            vars(outside).update(translated(attributes))
            return outside
        raise TypeError(
            f"`{name.partition('()')[0]}` of {type(module).__name__} is or holds a "
            f"{type(value).__name__} that is bound to this module's own weights, and would go on "
            "using them. Keep it outside the module, or make it a Module."
        )


def snapshot(root: M) -> M:
    """See `Module.snapshot`."""
    twins = Twins(root)
    state = {id(tensor): tensor for tensor in root._tensors().values()}
    tensors = state | {
        id(value): value
        for module, _ in twins.pairs
        for value in vars(module).copy().values()
        if isinstance(value, Tensor)
    }
    with GRAPH_LOCK:  # an optimiser installs a whole step under this lock
        stand_ins = {key: fixed(tensor, key in state) for key, tensor in tensors.items()}
    twin = twins.fill(stand_ins, {})
    twins.warn_of_strays(calls_are_redirected=False)
    return cast(M, twin)


def _code_of(twin: Module) -> Iterator[tuple[str, Any]]:
    """The user's functions that may run in this module, each with a name for it."""
    kind: type = type(twin)
    for name, method in users_methods(kind):
        yield f"{kind.__name__}.{name}", MethodType(method, twin)
    for name, value in vars(twin).items():
        if type(value) is Hooks:
            for hook in value.applying():
                yield f"a hook of {kind.__name__}", value.function_of(hook)
        elif callable(value) and not isinstance(value, Tree):
            yield f"{kind.__name__}.{name}", value


def _changed(container: Any, changes: dict[Any, Any]) -> Any:
    if not changes:
        return container
    if isinstance(container, tuple):
        items = [changes.get(index, item) for index, item in enumerate(container)]
        kind: Any = type(container)
        return kind(*items) if hasattr(container, "_fields") else kind(items)
    result = copy.copy(container)
    for key, item in changes.items():
        result[key] = item
    return result


def _with_fields(record: Any, translated: Any) -> Any:
    """A dataclass or a namespace is a container too. Any other object is shared as it is."""
    if isinstance(record, SimpleNamespace):
        fields = vars(record).copy()
    elif dataclasses.is_dataclass(record):
        fields = {x.name: getattr(record, x.name, None) for x in dataclasses.fields(record)}
    else:
        return record
    if (new := translated(fields)) is fields:
        return record
    result = copy.copy(record)
    for name, value in new.items():
        object.__setattr__(result, name, value)  # it may be frozen
    return result


def _rebound(function: Any, translated: Any) -> Any:
    """A method, a partial or a function, with each thing that it is bound to translated."""
    if type(function) is MethodType:
        owner = translated(function.__self__)
        return function if owner is function.__self__ else MethodType(function.__func__, owner)
    if type(function) is functools.partial:
        old = (function.func, function.args, function.keywords)
        new = (translated(old[0]), _each(old[1], translated), _each(old[2], translated))
        same = all(map(operator.is_, old, new))
        return function if same else functools.partial(new[0], *new[1], **new[2])
    return _with_closure(function, translated) if type(function) is FunctionType else function


def _each(container: Any, translated: Any) -> Any:
    items = [(key, item, translated(item)) for key, item in entries(container or ())]
    return _changed(container, {key: new for key, old, new in items if new is not old})


def _with_closure(function: FunctionType, translated: Any) -> FunctionType:
    """The function with its closure and its defaults translated. Other cells stay shared."""

    def translated_cell(cell: CellType) -> CellType:
        if cell == CellType():  # a variable that has no value yet
            return cell
        contents = translated(cell.cell_contents)
        return cell if contents is cell.cell_contents else CellType(contents)

    before = function.__closure__ or ()
    cells = tuple(map(translated_cell, before))
    defaults = (function.__defaults__, function.__kwdefaults__)
    new_defaults = [_each(some, translated) for some in defaults]
    if all(map(operator.is_, (*cells, *new_defaults), (*before, *defaults))):
        return function
    twin = FunctionType(function.__code__, function.__globals__, None, new_defaults[0], cells)
    twin.__kwdefaults__ = new_defaults[1]
    functools.update_wrapper(twin, function)
    return twin
