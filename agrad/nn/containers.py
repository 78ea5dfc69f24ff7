"""Modules that hold a sequence of others, named "0", "1" and so on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from agrad.nn.module import Module


class _Sequence(Module):
    def __len__(self) -> int:
        return len(self._names())

    def __iter__(self) -> Iterator[Module]:
        return iter([value for value in vars(self).values() if isinstance(value, Module)])

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        part = Sequential() if isinstance(self, Sequential) else ModuleList()
        part.training = self.training
        return part.extend(list(self)[index])

    def __setitem__(self, index: int, module: Module) -> None:
        self._put(self._names()[index], module)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        self._put(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for module in modules:
            self.append(module)
        return self

    def _names(self) -> list[str]:
        return [name for name, value in vars(self).items() if isinstance(value, Module)]

    def _put(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise TypeError(
                f"{type(self).__name__} holds modules, such as nn.ReLU(), and not {module!r:.80}."
            )
        setattr(self, name, module)


class ModuleList(_Sequence):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(modules or ())


class Sequential(_Sequence):
    """Modules that are applied one after another. One dict of modules gives them names.

    >>> model = ag.nn.Sequential(ag.nn.Linear(4, 8), ag.nn.ReLU(), ag.nn.Linear(8, 2))
    >>> model(np.ones((5, 4))).shape
    (5, 2)
    """

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        for module in modules:
            if isinstance(module, Mapping):
                for name, named in module.items():
                    self._put(name, named)
            else:
                self.append(module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
