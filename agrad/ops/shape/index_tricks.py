"""`r_` and `c_`. NumPy's own turn each item into an array, and so cannot carry a gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.graph.value import Tensor, concrete
from agrad.primitives.operands import NUMBERS, Array, constant, operand
from agrad.primitives.publishing import implements

__all__ = ["c_", "r_"]


class Concatenator:
    """Joins the items in its brackets. A string such as "0,2" first changes its three settings.

    Args:
        axis: The axis to join along.
        ndmin: Items with fewer axes get more, of length 1.
        own_axes: Where such an item's own axes start or, if negative, end.
    """

    def __init__(self, axis: int, ndmin: int, own_axes: int) -> None:
        self._settings = [axis, ndmin, own_axes]

    def __getitem__(self, key: Any) -> Tensor:
        items, settings = list(key) if isinstance(key, tuple) else [key], list(self._settings)
        if items and isinstance(items[0], str):
            given = _directive(items.pop(0))
            settings[: len(given)] = given
        return _join(items, *settings)


def _directive(text: str) -> list[int]:
    try:
        return [int(number) for number in text.split(",", 2)]
    except ValueError:
        raise ValueError(
            "a string in `r_` or `c_` must be 'axis', 'axis,ndmin' or 'axis,ndmin,position', such "
            f"as '0,2', not {text!r}. Tensors have no `np.matrix` form."
        ) from None


@implements()
def _join(items: list[Any], axis: int, ndmin: int, own_axes: int) -> Array:
    parts = [item if type(item) in NUMBERS else _as_array(item) for item in items]
    dtype = np.result_type(*(part if type(part) in NUMBERS else part.dtype for part in parts))
    shaped = []
    for part in parts:
        part = np.asarray(part, dtype) if type(part) in NUMBERS else part
        if (missing := ndmin - part.ndim) > 0:
            before = own_axes + missing + 1 if own_axes < 0 else min(own_axes, missing)
            part = part.reshape((1,) * before + part.shape + (1,) * (missing - before))
        shaped.append(part)
    return np.concatenate(shaped, axis, dtype=dtype)


def _as_array(item: Any) -> Array:
    if not isinstance(item, slice):
        return operand(item)
    bounds = constant(
        [item.start, item.stop, item.step], "a slice in `r_` or `c_` (use `linspace`)"
    )
    return np.r_[slice(*(concrete(bound, "makes a range from a value") for bound in bounds))]


r_ = Concatenator(axis=0, ndmin=1, own_axes=-1)
r_.__doc__ = """`r_[a, 0, 1:4]` joins arrays, numbers and ranges along the first axis.

NumPy's own cannot take a recorded tensor: use this one."""
c_ = Concatenator(axis=-1, ndmin=2, own_axes=0)
c_.__doc__ = """`c_[a, b]` joins along the last axis, with vectors as columns.

NumPy's own cannot take a recorded tensor: use this one."""
