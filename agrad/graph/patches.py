"""Gradients of large arrays that are read or written a row at a time.

Note [Patches]. The gradient of `x[i]` is zeros with one row filled in, and `x[i] = v` passes its
gradient on with one row cleared. To make either as an array costs all of `x`, so a loop over the
rows would be quadratic. These two rules return a `Patched` instead. The first sum or rule that
needs memory makes an array that the gradient *owns*, and from then on each row is added or cleared
in place. Any other node gets that array, through `for_rules`.

A `Patched` belongs to one call and is used once: a sum or a rule may change it and pass it on.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.graph.node import Rules, Shape

# Elements. Below this, making the whole array is quicker than the Python that avoids it.
PATCHED_FROM = 4096


class Patched:
    """A gradient with one change that may not have been made yet. It is one of:

    - a *piece*: zeros, with `values` at `key`;
    - an `array` that belongs to others, cleared at `key`;
    - an `array` of its own, if `key` is None.
    """

    __slots__ = ("array", "dtype", "is_sum", "key", "shape", "size", "values")
    __array_ufunc__ = None  # so that `array + patched` comes here

    def __init__(self, shape: Shape, size: int, key: Any, array: Any, values: Any) -> None:
        self.shape, self.size, self.key, self.array, self.values = shape, size, key, array, values
        self.dtype = (array if values is None else values).dtype
        self.is_sum = False  # a piece has been added to its own array, so more can be in place

    @property
    def cost(self) -> float:
        """Nanoseconds that `own` will take."""
        return 0 if self.key is None else self.size * costs.ELEMENT

    def own(self) -> Any:
        """The gradient as an array that nothing else holds."""
        if self.key is not None:
            if self.values is None:
                self.array = np.array(self.array)
                self.array[self.key] = 0
            else:
                self.array = np.zeros(self.shape, self.dtype)
                self.array[self.key] = self.values
            self.key = self.values = None
        return self.array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """A copy, for those who only look."""
        twin = Patched(self.shape, self.size, self.key, self.array, self.values)
        return np.array(twin.own(), dtype)

    def __add__(self, other: Any) -> Any:
        rest: Any
        if type(other) is Patched and other.values is not None:
            piece, rest = other, self
        elif self.values is not None and isinstance(other, np.ndarray | Patched):
            piece, rest = self, other
        else:
            return self.own() + dense(other)
        if type(rest) is not Patched or not rest.is_sum:
            # Adding the piece's zeros gives the layout, and the signs of zeros, of a dense sum.
            rest = Patched(self.shape, self.size, None, np.add(dense(rest), 0, order="C"), None)
            rest.is_sum = True
        rest.array[piece.key] += piece.values
        return rest

    __radd__ = __add__


def dense(grad: Any) -> Any:
    """Any gradient as an array or a tensor."""
    return grad.own() if type(grad) is Patched else grad


def for_rules(grad: Any, rules: Rules) -> Any:
    """A gradient in a form that these rules take. They must then run in their order."""
    return grad.own() if type(grad) is Patched and not rules.takes_patches else grad


def elements_to_add(total: Any, part: Any) -> int:
    """How many elements `total + part` touches."""
    if type(total) is Patched is type(part):
        for owner, piece in (total, part), (part, total):
            if owner.is_sum and piece.values is not None:
                return int(piece.values.size)
    return int(part.size)
