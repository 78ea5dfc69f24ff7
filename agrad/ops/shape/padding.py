"""Padding, one axis after another, so that a corner is padded from the padding beside it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.graph import costs
from agrad.graph.value import as_value, concrete, is_recorded, wrap
from agrad.ops.indexing.keys import along
from agrad.ops.indexing.subscripts import storable
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand, constant, operand
from agrad.primitives.publishing import implements

__all__ = ["pad"]

Widths = tuple[tuple[int, int], ...]

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "mean": np.mean,
    "median": np.median,
    "minimum": np.min,
}
# The keyword that each mode takes, with its default.
_OPTIONS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "linear_ramp": {"end_values": 0},
    "reflect": {"reflect_type": "even"},
    "symmetric": {"reflect_type": "even"},
    **{mode: {"stat_length": None} for mode in _STATISTICS},
    **{mode: {} for mode in ("edge", "empty", "wrap")},
}


def _middle(g: Array, widths: Widths) -> Array:
    pairs = zip(g.shape, widths, strict=True)
    return g[tuple(slice(before, length - after) for length, (before, after) in pairs)]


def _pad_forward(x: Any, widths: Any, mode: Any, keywords: tuple[str, ...], *values: Any) -> Any:
    return np.pad(x, widths if x.ndim else 0, mode, **dict(zip(keywords, values, strict=True)))


def _forward_cost(x: Any, widths: Any, *settings: Any) -> float:
    lengths = [length + sum(pair) for length, pair in zip(x.shape, widths, strict=True)]
    return float(2 * math.prod(lengths) * costs.ELEMENT)


def _pad_each(op: Op, stack: Array, widths: Widths, values: Any) -> Array:
    return NotImplemented if np.ndim(values) else op(stack, ((0, 0), *widths), values)


def _numpys_pad_each(op: Op, stack: Array, widths: Widths, *settings: Any) -> Array:
    if any(map(np.ndim, settings[2:])):  # a keyword's value is given for each axis
        return NotImplemented
    return op(stack, ((0, 0), *widths), *settings)


_numpys_pad = ConstantOp(
    "pad", _pad_forward, forward_cost=_forward_cost, batch=batching.on_stack(_numpys_pad_each)
)
_pad_constant = primitive(
    "pad",
    lambda x, widths, values: np.pad(x, widths, constant_values=values),
    _middle,
    cost=0,
    forward_cost=_forward_cost,
    holomorphic=False,
    batch=batching.on_stack(_pad_each),
)


@implements(np.pad)
def pad(
    array: Operand,
    pad_width: Operand | dict[int, Any],
    mode: str | Callable[..., Any] = "constant",
    **kwargs: Any,
) -> Array:
    """Pad the ends of each axis, in any of NumPy's named modes.

    `constant_values` and `end_values` are differentiated too. The mode "empty" pads with zeros.
    A function as the mode raises on a tensor that is being recorded.
    """
    x = operand(array)
    given = [x, *(operand(kwargs[key]) for key in {"constant_values", "end_values"} & {*kwargs})]
    widths = _widths(pad_width, x.ndim)
    if mode == "empty" and not kwargs:
        mode = "constant"
    if not any(map(is_recorded, given)):
        values = [constant(value, f"`{key}`") for key, value in kwargs.items()]
        if callable(mode):  # the user's code, which no replay may skip
            array = concrete(x, "pads with a function")
            return wrap(_pad_forward(array, widths, mode, tuple(kwargs), *values))
        return as_value(_numpys_pad(x, np.array(widths, int), mode, tuple(kwargs), *values))
    if callable(mode):
        raise NotDifferentiableError(
            "agrad cannot differentiate `pad` with a function as its mode. Use a named mode, or "
            "np.concatenate."
        )
    if mode not in _OPTIONS:
        raise ValueError(f"the mode must be one of {sorted(_OPTIONS)}, not {mode!r}.")
    if unknown := kwargs.keys() - _OPTIONS[mode].keys():
        raise ValueError(f"the mode {mode!r} takes no keyword {sorted(unknown)}.")
    option: Any = next(iter((_OPTIONS[mode] | kwargs).values()), None)
    if mode in ("constant", "linear_ramp"):
        storable(option, x.dtype)
    if mode == "constant" and not any(map(is_recorded, given[1:])) and x.ndim:
        return _pad_constant(x, widths, constant(option, "`constant_values`"))

    padded = x
    for axis, pair in enumerate(widths):
        if any(pair):
            if mode != "constant" and not x.shape[axis]:
                raise ValueError(f"axis {axis} is empty, so only a constant can pad it.")
            before, after = _sides(padded, axis, pair, mode, option)
            padded = np.concatenate([before, padded, after], axis, dtype=x.dtype, casting="unsafe")
    return np.copy(x) if padded is x else padded


def _widths(pad_width: Any, ndim: int) -> Widths:
    if isinstance(pad_width, dict):
        by_axis, pad_width = pad_width, np.zeros((ndim, 2), int)
        for axis, width in by_axis.items():
            pad_width[axis] = np.asarray(width).astype(int, casting="same_kind")
    widths = np.asarray(constant(pad_width, "`pad_width`"))
    if widths.dtype.kind != "i":
        raise TypeError(f"`pad_width` must hold integers, not {widths.dtype}.")
    if (widths < 0).any():
        raise ValueError("`pad_width` cannot be negative. Slice to make an axis shorter.")
    return tuple(map(tuple, _pairs(widths, ndim).tolist()))


def _pairs(values: Array, ndim: int) -> Array:
    """A value for each end of each axis, by NumPy's rules for the shorthands."""
    if values.ndim < 3 and values.size <= 2 and values.shape != (2, 1):
        values = values.reshape(-1)
    return np.broadcast_to(values, (ndim, 2))


def _sides(x: Array, axis: int, widths: tuple[int, int], mode: str, option: Any) -> list[Array]:
    """The padding before and after one axis."""
    length = x.shape[axis]
    if mode in ("reflect", "symmetric") and option == "odd" and length > 1:
        skip = int(mode == "reflect")
        before = _odd_reflection(np.flip(x, axis), axis, widths[0], skip)
        return [np.flip(before, axis), _odd_reflection(x, axis, widths[1], skip)]
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        sources = np.pad(np.arange(length), widths, mode)  # type: ignore[call-overload]
        return [x[along(axis, sources[: widths[0]])], x[along(axis, sources[widths[0] + length :])]]

    sides = []
    for side, width in enumerate(widths):
        if mode == "constant":
            value = _pairs(operand(option), x.ndim)[axis, side]
        elif mode == "linear_ramp":
            end = _pairs(operand(option), x.ndim)[axis, side]
            edge = x[along(axis, -side)]
            value = np.linspace(end, edge, width, endpoint=False, axis=axis)
            value = np.flip(value, axis) if side else value
        else:
            value = _STATISTICS[mode](_near_end(x, axis, side, option), axis=axis, keepdims=True)
        sides.append(np.broadcast_to(value, (*x.shape[:axis], width, *x.shape[axis + 1 :])))
    return sides


def _near_end(x: Array, axis: int, side: int, stat_length: Any) -> Array:
    if stat_length is None:
        return x
    lengths = np.round(constant(stat_length, "`stat_length`")).astype(np.intp)
    if (lengths < 0).any():
        raise ValueError("`stat_length` cannot be negative.")
    count = min(int(_pairs(lengths, x.ndim)[axis, side]), x.shape[axis])
    return x[along(axis, slice(x.shape[axis] - count, None) if side else slice(count))]


def _odd_reflection(x: Array, axis: int, width: int, skip: int) -> Array:
    """What follows the end of an axis, if it is turned about its last value again and again."""
    pieces, block = [x[along(axis, slice(0))]], x
    for done in range(0, width, x.shape[axis] - skip):
        block = 2 * block[along(axis, slice(-1, None))] - np.flip(block, axis)
        pieces.append(block[along(axis, slice(skip, skip + width - done))])
    return np.concatenate(pieces, axis)
