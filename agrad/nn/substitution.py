"""Calling a module with other tensors in place of its own: the work of `functional_call`."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Awaitable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

from agrad import Tensor
from agrad.nn.parameter import Parameter, as_parameter, given_array
from agrad.nn.redirection import redirecting
from agrad.nn.tree import Tree
from agrad.nn.twins import Place, Twins

if TYPE_CHECKING:
    from agrad.nn.module import Module


class Substitution:
    """A twin of a module that holds the given values, for one call."""

    def __init__(
        self, module: Module, dicts: Sequence[Mapping[str, Any]], tie_weights: bool, strict: bool
    ) -> None:
        own = _replaceable(module)
        values = _merged(dicts)
        _check_known(values, own, module)
        first: dict[int, str] = {}  # by a tensor's id: the first name that it was given under
        by_id: dict[int, Tensor] = {}
        by_place: dict[Place, Tensor] = {}
        self._sources: dict[Place, tuple[Mapping[str, Any], str]] = {}
        for name, (given, value) in values.items():
            place, tensor = own[name]
            other = first.setdefault(id(tensor), name)
            if tie_weights and values[other][1] is not value:
                raise ValueError(
                    f"`{other}` and `{name}` are one tensor in this module, but were given two "
                    "values. Give one of them, as dict(module.named_parameters()) does, or pass "
                    "tie_weights=False."
                )
            stand_in = _stand_in(name, value, tensor)
            self._sources[place] = (given, name)
            if tie_weights or sum(x is tensor for _, x in own.values()) == 1:
                by_id[id(tensor)] = stand_in
            else:
                by_place[place] = stand_in
        if strict:
            _check_complete(module, values, first if tie_weights else {})
        self._twins = Twins(module)
        self._twin = self._twins.fill(by_id, by_place)
        self._twins.warn_of_strays(calls_are_redirected=True)
        self._before = [vars(twin).copy() for _, twin in self._twins.pairs]

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        with redirecting(self._twins.pairs):
            output = self._twin(*args, **kwargs)
        if inspect.isawaitable(output):
            return self._finish_later(output)
        self._write_back()
        return output

    async def _finish_later(self, output: Awaitable[Any]) -> Any:
        with redirecting(self._twins.pairs):
            result = await output
        self._write_back()
        return result

    def _write_back(self) -> None:
        """What `forward` assigned goes to the dict that gave that name, or else to the module."""
        for (module, twin), before in zip(self._twins.pairs, self._before, strict=True):
            for name, value in vars(twin).items():
                if name == "_hook_registry" or (name in before and before[name] is value):
                    continue
                if (id(module), name) not in self._sources:
                    vars(module)[name] = value
                    continue
                given, key = self._sources[id(module), name]
                if isinstance(given, MutableMapping):
                    given[key] = value


def _replaceable(root: Module) -> dict[str, tuple[Place, Tensor]]:
    """By each of its names: every parameter, buffer and other tensor that is an attribute."""
    found = {}
    for prefix, module in [("", root), *root._walk()]:
        if isinstance(module, Tree):
            for name, value in [*module._members(), *vars(module).copy().items()]:
                if isinstance(value, Tensor):
                    found[f"{prefix}.{name}" if prefix else name] = ((id(module), name), value)
    return found


def _merged(dicts: Sequence[Mapping[str, Any]]) -> dict[str, tuple[Mapping[str, Any], Any]]:
    values = {}
    for given in dicts:
        for name, value in given.items():
            if name in values:
                raise ValueError(f"`{name}` is in two of the dicts. Give each name once.")
            values[name] = (given, value)
    return values


def _stand_in(name: str, value: Any, own: Tensor) -> Tensor:
    try:
        tensor = value if isinstance(value, Tensor) else Tensor(value)
    except TypeError:
        raise TypeError(f"`{name}` must be a tensor or an array, not {value!r:.60}.") from None
    if isinstance(own, Parameter):
        return as_parameter(tensor, own)
    return tensor if tensor is value else given_array(tensor)


def _check_known(values: Mapping[str, Any], own: Mapping[str, Any], module: Module) -> None:
    for name in values:
        if name not in own:
            close = difflib.get_close_matches(str(name), own, 1)
            raise RuntimeError(
                f"{type(module).__name__} has no tensor `{name}`, so that value would go unused. "
                + (f"Did you mean `{close[0]}`?" if close else "See named_parameters().")
            )


def _check_complete(module: Module, values: Mapping[str, Any], tied: Mapping[int, str]) -> None:
    needed = module._tensors() | dict(module.named_buffers())
    if missing := [name for name, x in needed.items() if name not in values and id(x) not in tied]:
        raise RuntimeError(
            f"Missing keys: {', '.join(missing)}. Give them, or pass strict=False to use the "
            "module's own."
        )
