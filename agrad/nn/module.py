"""`Module` and `Parameter`: a tree of named tensors, and the ways to walk, save and restore it."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from agrad import Tensor, no_grad, take_grads
from agrad.forks import GRAPH_LOCK


class Parameter(Tensor):
    """A tensor that a `Module` counts among its parameters. It starts a graph of its own."""

    __slots__ = ()

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(data.detach() if isinstance(data, Tensor) else data, None, requires_grad)


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """The base class of layers and models. Subclass it and write `forward`, plain or async.

    Parameters and modules are found in its attributes, and in lists, tuples and dicts there.

    >>> class Scale(ag.nn.Module):
    ...     def __init__(self):
    ...         self.factor = ag.nn.Parameter(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(3.0).item(), list(Scale().state_dict())
    (6.0, ['factor'])
    """

    training: bool = True
    forward: Callable[..., Any]
    _buffers: Mapping[str, bool] = {}  # by name: whether it is saved. Replaced, never changed.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"`{name}` is a Parameter, and would no longer be trained or saved. To change its "
                f"values, use `with ag.no_grad(): module.{name}.assign(values)`."
            )
        if name in self._buffers and not isinstance(value, Tensor | None):
            value = Tensor(value)
        super().__setattr__(name, value)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add a tensor that is not trained. If `persistent`, it is part of `state_dict()`."""
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, frozen ones too, with its dotted name."""
        return _unique(self._walk(), Parameter)

    def parameters(self) -> Iterator[Parameter]:
        """Each parameter once, frozen ones too."""
        return (parameter for _, parameter in self.named_parameters())

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module, named "", and each one inside it."""
        return _unique(iter([("", self), *self._walk()]), Module)

    def modules(self) -> Iterator[Module]:
        """This module and each one inside it."""
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        """The modules directly inside this one."""
        return (module for _, module in _unique(self._members(), Module))

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Call `function` on each module inside this one, and then on this one."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout on or off, for every task that shares this module."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self) -> None:
        """Throw away the parameters' gradients, whichever task computed them."""
        take_grads(self.parameters())

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers at one instant. Nothing is copied, and it never changes."""
        tensors = self._tensors()
        with GRAPH_LOCK:  # an optimiser installs a whole step under this lock
            return {name: tensor.detach() for name, tensor in tensors.items()}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Take on all these values, cast to this module's dtypes, or raise and change nothing.

        Args:
            state_dict: Tensors or arrays by name. A tied weight needs only one of its names.
            strict: Refuse missing and unexpected keys. Wrong shapes are refused either way.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(
                f"load_state_dict() takes a dict of tensors, not {type(state_dict).__name__}. For "
                "a file, pass ag.load(path)."
            )
        tensors, problems = self._tensors(), []
        found: dict[int, tuple[str, Tensor]] = {}
        for name in filter(state_dict.__contains__, tensors):
            try:
                value = _fitted(state_dict[name], tensors[name])
            except (TypeError, ValueError) as error:
                problems.append(f"`{name}`: {error}")
                continue
            twin, known = found.setdefault(id(tensors[name]), (name, value))
            if twin != name and not np.array_equal(known.numpy(), value.numpy(), equal_nan=True):
                problems.append(f"`{twin}` and `{name}` are one tensor here, but differ there.")
        keys = IncompatibleKeys(
            [name for name, x in tensors.items() if name not in state_dict and id(x) not in found],
            [name for name in state_dict if name not in tensors],
        )
        if strict and any(keys):
            for kind, names in zip(("Missing", "Unexpected"), keys, strict=True):
                if names:
                    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
                    problems.append(f"{kind} keys: {', '.join(map(str, names[:8]))}{more}.")
            problems.append(_advice(state_dict, tensors))
        if problems:
            title = f"this state does not fit {type(self).__name__}, which was left as it was."
            raise RuntimeError("\n  ".join([title, *problems]))
        with GRAPH_LOCK, no_grad():
            for name, value in found.values():
                tensors[name].assign(value)
        return keys

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = "".join(f"({name}): {x!r}\n" for name, x in _unique(self._members(), Module))
        inside = f"\n{textwrap.indent(lines, '  ')}" if lines else ""
        return f"{type(self).__name__}({self.extra_repr()}{inside})"

    def _members(self) -> Iterator[tuple[str, Module | Tensor]]:
        for name, value in list(vars(self).items()):
            if self._buffers.get(name) and value is not None:
                yield name, value
            else:
                yield from _search(name, value)

    def _walk(self, prefix: str = "") -> Iterator[tuple[str, Module | Tensor]]:
        """Everything below this module, in PyTorch's order: its own tensors come first."""
        members = sorted(self._members(), key=lambda member: isinstance(member[1], Module))
        for name, member in members:
            yield prefix + name, member
            if isinstance(member, Module):
                yield from member._walk(f"{prefix}{name}.")

    def _tensors(self) -> dict[str, Tensor]:
        return {name: member for name, member in self._walk() if isinstance(member, Tensor)}


def _search(name: str, value: Any) -> Iterator[tuple[str, Module | Parameter]]:
    if isinstance(value, Module | Parameter):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            yield from _search(f"{name}.{key}", item)


def _unique(members: Iterator[tuple[str, Any]], kind: type) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in members:
        if isinstance(member, kind) and id(member) not in seen:
            seen.add(id(member))
            yield name, member


def _advice(given: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    """What to do about keys that differ. If none matches, strict=False would hide the mistake."""
    if given.keys() & tensors.keys():
        return "Rename the keys, or pass strict=False to load those that match."
    for name, part in given.items():
        if isinstance(part, Mapping) and part.keys() & tensors.keys():
            return f"The weights are one level down: pass state[{name!r}]."
    return "No key matches. Rename them, or load the state of this kind of model."


@no_grad
def _fitted(given: Any, target: Tensor) -> Tensor:
    value = Tensor(given)
    if value.shape != target.shape:
        hint = " Is it stored transposed?" if value.shape[::-1] == target.shape else ""
        raise ValueError(f"it has shape {value.shape}, where {target.shape} is needed.{hint}")
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise TypeError(f"it has dtype {value.dtype}, which does not fit in {target.dtype}.")
    return Tensor(value, target.dtype)
