"""A call's signature: all about its arguments that a recording depends on."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.func import trees
from agrad.func.jitting.outside import describe
from agrad.graph.scalars import as_buffer, is_scalar
from agrad.graph.value import Value, wrap
from agrad.primitives.strides import copy_with_gaps

_SEQUENCES = (list, tuple)


def is_input(item: Any) -> bool:
    """NumPy's integers are compared by value, as Python's are: they tend to be sizes or indices."""
    if type(item) is np.ndarray:
        return item.dtype.kind in "biufc"
    return isinstance(item, Value | np.inexact)


class Arguments:
    """The arguments of one call.

    Attributes:
        signature: Equal for calls that run the same ops.
        originals: By id, each array or tensor among the arguments, in order. One that is passed
            twice counts once, and has its place here in the signature: the function can tell.
        tensors: One for each of those.
        others: The arguments that are compared instead.
    """

    __slots__ = ("originals", "others", "signature", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], grad_mode: bool) -> None:
        self.originals: dict[int, Any] = {}
        self.tensors: list[Value] = []
        self.others: list[Any] = []
        self.signature = (grad_mode, self._key(args), self._key(kwargs) if kwargs else None)

    def _key(self, item: Any) -> Any:
        kind = type(item)
        if kind is Value.result_type:
            tensor = item
        elif kind is np.ndarray and is_input(item):
            # A copy, since its owner may write to it before backward reads it.
            tensor = as_buffer(wrap(copy_with_gaps(item)))
        elif isinstance(item, _SEQUENCES):
            return kind, *map(self._key, item)
        elif isinstance(item, dict):
            return kind, *[(key, self._key(x)) for key, x in item.items()]
        elif is_input(item):
            tensor = item if isinstance(item, Value) else wrap(item)
        else:
            return self._compared(item)
        if (key := id(item)) in self.originals:
            return [*self.originals].index(key)
        self.originals[key] = item
        self.tensors.append(tensor)
        description = describe(tensor)
        if type(tensor) is not Value.result_type:  # such as a `Parameter`, which takes attributes
            attributes = getattr(tensor, "__dict__", None)
            description += (kind, _by_value(attributes) if attributes else None)
        return description if description[0] else (description, is_scalar(tensor))

    def _compared(self, item: Any) -> Any:
        self.others.append(item)
        if isinstance(item, float | complex):
            return type(item), repr(item)  # -0.0 is not 0.0, and NaN is NaN
        if isinstance(item, slice):
            return slice, item.start, item.stop, item.step
        return type(item), item


def _by_value(attributes: dict[str, Any]) -> tuple[Any, ...]:
    return tuple((name, x if np.isscalar(x) else id(x)) for name, x in attributes.items())


def refuse_unhashable(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for path, item in [*trees.items(args, "args"), *trees.items(kwargs, "kwargs")]:
        if not (is_input(item) or isinstance(item, slice)):
            try:
                hash(item)
            except TypeError:
                raise TypeError(
                    f"{name} can neither trace nor compare {path}, a {type(item).__name__}. Pass "
                    "arrays of numbers and tensors, in dicts, lists and tuples; make anything else "
                    "hashable, as a frozenset or a frozen dataclass is, or close over it."
                ) from None
