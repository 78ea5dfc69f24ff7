"""Modules that hold others, in order or by name."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import (
    Awaitable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    ValuesView,
)
from typing import Any, Self, cast

from agrad import Tensor
from agrad.nn.module import Module


class _Container(Module):
    """Its modules are its attributes, so that they are found and named like any module's."""

    def __len__(self) -> int:
        return len(self._held())

    def _held(self) -> dict[str, Module]:
        return {name: x for name, x in vars(self).copy().items() if isinstance(x, Module)}

    def _hold(self, modules: dict[str, Module]) -> None:
        """Replace all the modules in one move, so that no other thread sees half of it."""
        for name, module in modules.items():
            self._check(name, module)
        others = {name: x for name, x in vars(self).items() if not isinstance(x, Module)}
        self.__dict__ = others | modules

    def _put(self, name: str, module: Module) -> None:
        self._check(name, module)
        setattr(self, name, module)

    def _check(self, name: str, module: Module) -> None:
        kind = type(self).__name__
        if not isinstance(module, Module):
            raise TypeError(f"{kind} holds modules, such as nn.ReLU(), and not {module!r:.80}.")
        if not isinstance(name, str):
            raise TypeError(f"{kind} names its modules with strings. Use {str(name)!r}.")
        if hasattr(type(self), name):
            raise KeyError(f"{name!r} would hide {kind}.{name}. Give the module another name.")


class _Sequence(_Container):
    def __iter__(self) -> Iterator[Module]:
        return iter([x for x in vars(self).copy().values() if isinstance(x, Module)])

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._held()[self._name_at(index)]
        chosen = dict(list(self._held().items())[index])
        # A Sequential's slice keeps the names, so that its state loads back into the same layers.
        part = Sequential(chosen) if isinstance(self, Sequential) else ModuleList(chosen.values())
        part.training = self.training
        return part

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        held = self._held()
        gone = list(held)[index] if isinstance(index, slice) else [self._name_at(index)]
        self._rearrange([(name, x) for name, x in held.items() if name not in gone])

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        self._put(self._free_name(), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for module in modules:
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before the one at `index`."""
        items = list(self._held().items())
        items.insert(index, (self._free_name(), module))
        self._rearrange(items)
        return self

    def pop(self, index: int | slice = -1) -> Any:
        """Remove a module, or a slice of them, and return it."""
        removed = self[index]
        del self[index]
        return removed

    def _name_at(self, index: int) -> str:
        names = list(self._held())
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"index {index} is outside a {type(self).__name__} of {len(names)}.")
        return names[index]

    def _free_name(self) -> str:
        return next(name for name in map(str, itertools.count(len(self))) if name not in vars(self))

    def _rearrange(self, items: list[tuple[str, Module]]) -> None:
        """Modules that were named by position are numbered again, as in PyTorch. Names stay."""
        if all(name == str(position) for position, name in enumerate(self._held())):
            items = [(str(position), module) for position, (_, module) in enumerate(items)]
        self._hold(dict(items))


class ModuleList(_Sequence):
    """A list of modules, named "0", "1" and so on."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class Sequential(_Sequence):
    """Modules that are applied one after another. One dict of modules gives them names.

    If one of them is async, so is the call: await it. A slice keeps the names of its modules.

    >>> model = ag.nn.Sequential(ag.nn.Linear(4, 8), ag.nn.ReLU(), ag.nn.Linear(8, 2))
    >>> model(np.ones((5, 4))).shape
    (5, 2)
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        for module in modules:
            if not isinstance(module, Mapping):
                self.append(module)
                continue
            for name, named in module.items():
                if name in vars(self):
                    raise KeyError(f"two modules are named {name!r}. Give each its own name.")
                self._put(name, named)

    def forward(self, input: Any) -> Tensor:
        modules = iter(self)
        for module in modules:
            input = module(input)
            if type(input) is not Tensor and inspect.isawaitable(input):
                return cast(Tensor, _go_on(input, modules))
        return cast(Tensor, input)


async def _go_on(pending: Awaitable[Any], modules: Iterator[Module]) -> Any:
    output = await pending
    for module in modules:
        output = module(output)
        if inspect.isawaitable(output):
            output = await output
    return output


class ModuleDict(_Container):
    """A dict of modules, in the order in which they were added.

    >>> heads = ag.nn.ModuleDict({"colour": ag.nn.Linear(4, 3, bias=False)})
    >>> list(heads.state_dict()), heads["colour"](np.ones(4)).shape
    (['colour.weight'], (3,))
    """

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        self.update(modules or {})

    def __getitem__(self, key: str) -> Any:
        return self._held()[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.update({key: module})

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._held())

    def __contains__(self, key: object) -> bool:
        return key in self._held()

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._held().keys()

    def values(self) -> ValuesView[Module]:
        """The modules."""
        return self._held().values()

    def items(self) -> ItemsView[str, Module]:
        """Each name with its module."""
        return self._held().items()

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Add or replace modules: all of them or, if one is refused, none."""
        self._hold(self._held() | dict(modules))

    def pop(self, key: str) -> Module:
        """Remove a module, and return it."""
        module = self._held()[key]
        delattr(self, key)
        return module

    def clear(self) -> None:
        """Remove every module."""
        self._hold({})

    def _check(self, name: str, module: Module) -> None:
        super()._check(name, module)
        if not name or "." in name:
            raise KeyError(f"{name!r} cannot name a module, since dots separate the parts of keys.")
