"""A module as a tree: finding the parameters, buffers and modules in its attributes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ForwardRef

from agrad import Tensor
from agrad.nn.parameter import Parameter

if TYPE_CHECKING:
    from agrad.nn.module import Module
else:  # a subclass of `Tree`, so it cannot be imported here. `get_type_hints` follows this to it
    Module = ForwardRef("nn.Module", module="agrad")

CONTAINERS = (list, tuple, dict)
ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None)})  # which hold nothing

# The ids of the modules that a recursive method, such as `train`, is now inside.
_ENTERED: ContextVar[frozenset[int]] = ContextVar("agrad.nn.entered", default=frozenset())


class Tree:
    """The half of `Module` that finds and names its members.

    A member may refer back to a module that holds it. No walk follows such a reference.
    """

    _buffers: Mapping[str, bool] = {}  # by name: whether it is saved. Replaced, never changed.

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, frozen ones too, with its dotted name."""
        return _unique(self._walk(), Parameter)

    def parameters(self) -> Iterator[Parameter]:
        """Each parameter once, frozen ones too."""
        return (parameter for _, parameter in self.named_parameters())

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """Each buffer once, saved or not, with its dotted name."""
        found = [
            (f"{prefix}.{name}" if prefix else name, vars(module).get(name))
            for prefix, module in self._subtree()
            for name in module._buffers
        ]
        return _unique(found, Tensor)

    def buffers(self) -> Iterator[Tensor]:
        """Each buffer once, saved or not."""
        return (buffer for _, buffer in self.named_buffers())

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, named "", and each one inside it."""
        return self._subtree()

    def modules(self) -> Iterator[Module]:
        """This module and each one inside it."""
        return (module for _, module in self.named_modules())

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly inside this one, with their names."""
        return _unique(self._members(), Tree)

    def children(self) -> Iterator[Module]:
        """The modules directly inside this one."""
        return (module for _, module in _unique(self._members(), Tree))

    @contextmanager
    def _descending(self) -> Iterator[list[tuple[str, Module]]]:
        """The children for a recursive method to visit: not those that it is already inside."""
        entered = _ENTERED.get() | {id(self)}
        token = _ENTERED.set(entered)
        try:
            children = _unique(self._members(), Tree)
            yield [(name, child) for name, child in children if id(child) not in entered]
        finally:
            _ENTERED.reset(token)

    def _members(self) -> Iterator[tuple[str, Tree | Tensor]]:
        for name, value in vars(self).copy().items():
            if self._buffers.get(name) and value is not None:
                yield name, value
            elif type(value) not in ATOMS:
                yield from search(name, value)

    def _walk(
        self, prefix: str = "", owners: tuple[int, ...] = ()
    ) -> Iterator[tuple[str, Tree | Tensor]]:
        """Everything below this module, in PyTorch's order: its own tensors come first."""
        owners = (*owners, id(self))
        for name, member in sorted(self._members(), key=lambda item: isinstance(item[1], Tree)):
            if id(member) not in owners:
                yield prefix + name, member
                if isinstance(member, Tree):
                    yield from member._walk(f"{prefix}{name}.", owners)

    def _subtree(self) -> Iterator[tuple[str, Module]]:
        return _unique([("", self), *self._walk()], Tree)

    def _tensors(self) -> dict[str, Tensor]:
        """What `state_dict()` holds. A tied tensor is there under each of its names."""
        tensors: dict[str, Tensor] = {}
        for name, member in self._walk():
            if isinstance(member, Tensor) and tensors.setdefault(name, member) is not member:
                raise ValueError(
                    f"two tensors of this {type(self).__name__} are both named `{name}`, so a "
                    "state dict would lose one. Use names and keys that have no dots, and that "
                    "differ as strings."
                )
        return tensors


def search(name: str, value: Any) -> Iterator[tuple[str, Tree | Parameter]]:
    """The modules and parameters that an attribute is or holds."""
    if isinstance(value, Tree | Parameter):
        yield name, value
    elif isinstance(value, CONTAINERS):
        for key, item in entries(value):
            yield from search(f"{name}.{key}", item)


def entries(container: Any) -> list[tuple[Any, Any]]:
    """The keys or indices of a container with their items, or none if it holds only atoms."""
    is_dict = isinstance(container, dict)
    if set(map(type, container.values() if is_dict else container)) <= ATOMS:
        return []  # a vocabulary is passed over at C's speed
    return list(container.items() if is_dict else enumerate(container))


def _unique(members: Iterable[tuple[str, Any]], kind: type) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in members:
        if isinstance(member, kind) and id(member) not in seen:
            seen.add(id(member))
            yield name, member
