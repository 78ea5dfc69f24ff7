"""Choosing between elements: by a condition, or by which is larger."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from agrad.graph import costs
from agrad.graph.value import Tensor, is_recorded, plain
from agrad.ops.elementwise.rule_helpers import documented, masked
from agrad.primitives import batching
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import as_array, maybe_any
from agrad.primitives.op import primitive
from agrad.primitives.operands import NUMBERS, Array, Operand, as_tensors, constant, operand
from agrad.primitives.publishing import DISPATCH, implements
from agrad.primitives.ufuncs import binary

__all__ = ["clip", "fmax", "fmin", "maximum", "minimum", "nan_to_num", "select", "where"]

_where = primitive(
    "where",
    lambda x, y, condition: np.where(condition, x, y),
    lambda g, condition: masked(g, condition),
    lambda g, condition: masked(g, ~condition),
    holomorphic=False,
    elementwise=True,
    finite=True,
)


@overload
def where(condition: Operand, /) -> tuple[NDArray[np.intp], ...]: ...
@overload
def where(condition: Operand, x: Operand, y: Operand, /) -> Tensor: ...
def where(condition: Operand, x: Operand | None = None, y: Operand | None = None, /) -> Any:
    """Elements of `x` where `condition` holds, and of `y` elsewhere.

    The side that is not chosen gets a gradient of 0, even where it is infinite or NaN. With the
    condition alone, the result is its plain indices, as from `np.nonzero`.
    """
    truth = as_array(plain(operand(condition)), bool)
    if x is None and y is None:
        return np.nonzero(truth)
    if x is None or y is None:
        raise ValueError("`where` takes both x and y, as in where(condition, x, 0), or neither.")
    return as_tensors(_where(x, y, truth))


DISPATCH[np.where] = where


def _weak_or_operand(x: Any) -> Any:
    return x if type(x) in NUMBERS else operand(x)


@implements(np.select)
def select(
    condlist: Iterable[Operand], choicelist: Iterable[Operand], default: Operand = 0
) -> Array:
    """For each element, the choice of the first condition that holds, or else `default`."""
    conditions = [plain(operand(condition)) for condition in condlist]
    *choices, result = map(_weak_or_operand, [*choicelist, default])
    if not conditions or len(conditions) != len(choices):
        raise ValueError(
            f"`select` needs one choice for each condition, and at least one, but got "
            f"{len(conditions)} conditions and {len(choices)} choices."
        )
    if any(condition.dtype != bool for condition in conditions):
        raise TypeError("the conditions of `select` must be booleans, such as `x != 0`.")
    dtype = np.result_type(*map(plain, choices), plain(result))
    result = operand(result).astype(dtype)
    for condition, choice in zip(reversed(conditions), reversed(choices), strict=True):
        result = _where(choice, result, condition)
    return result


def _share(g: Array, loses: Any, ties: Any) -> Array:
    """The gradient of one side of a comparison: none where it loses, and half in a tie."""
    part = masked(g, ~loses)
    return np.where(ties, part * 0.5, part) if maybe_any(ties) else part


def _larger(g: Array, x: Any, y: Any) -> Array:
    x, y = plain(x), plain(y)
    return _share(g, x < y, x == y)


def _chosen(g: Array, x: Any, y: Any, out: Array) -> Array:
    """For the ops that skip NaN. Two NaNs are a tie."""
    x, y, out = plain(x), plain(y), plain(out)
    neither = np.isnan(out)
    return _share(g, (x != out) & ~neither, (x == y) | neither)


_SELECTS: dict[str, Any] = {"cost": 3, "holomorphic": False, "finite": True}

maximum = documented(
    binary(np.maximum, _larger, lambda g, x, y: _larger(g, y, x), **_SELECTS),
    "The larger of `x` and `y`. A tie shares the gradient evenly, so `maximum(x, 0)` has 0.5 at 0.",
)
minimum = documented(
    binary(np.minimum, lambda g, x, y: _larger(g, y, x), _larger, **_SELECTS),
    "The smaller of `x` and `y`. A tie shares the gradient evenly.",
)
fmax = documented(
    binary(np.fmax, _chosen, lambda g, x, y, out: _chosen(g, y, x, out), **_SELECTS),
    "The larger of `x` and `y`, skipping NaN. A tie shares the gradient evenly.",
)
fmin = documented(
    binary(np.fmin, _chosen, lambda g, x, y, out: _chosen(g, y, x, out), **_SELECTS),
    "The smaller of `x` and `y`, skipping NaN. A tie shares the gradient evenly.",
)


_clip = ConstantOp(
    "clip", lambda x, low, high, dtype: np.clip(x, low, high, dtype=dtype), cost=2, elementwise=True
)


@implements(np.clip)
def clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Limit the elements to an interval, whose ends may be tensors too.

    It is `minimum(maximum(a, a_min), a_max)`, so an element that is exactly on a bound shares its
    gradient evenly with that bound.
    """
    if min is not None or max is not None:
        if a_min is not None or a_max is not None:
            raise ValueError(
                "give `clip` its bounds as a_min and a_max or as min and max, not both."
            )
        a_min, a_max = min, max
    x = operand(a)
    low, high = (None if bound is None else _weak_or_operand(bound) for bound in (a_min, a_max))
    if not any(map(is_recorded, (x, low, high))):
        # NumPy's own also takes bounds that an integer dtype cannot hold.
        return _clip(x, low, high, dtype)
    if dtype is None and low is not None and high is not None:
        # All three promote at once, which is not the same as two at a time.
        common = np.result_type(plain(x), plain(low), plain(high))
        x = x if x.dtype == common else x.astype(common)
    if low is not None:
        x = maximum(x, low, dtype=dtype)
    if high is not None:
        x = minimum(x, high, dtype=dtype)
    return np.positive(x, dtype=dtype) if low is None and high is None else x


def _nan_to_num_rule(g: Array, x: Array) -> Array:
    values = plain(x)
    if values.dtype.kind != "c":
        return masked(g, np.isfinite(values))
    real = masked(np.real(g), np.isfinite(values.real))
    return real + masked(np.imag(g), np.isfinite(values.imag)) * 1j


_nan_to_num = primitive(
    "nan_to_num",
    lambda x, nan, posinf, neginf: np.nan_to_num(x, True, nan, posinf, neginf),
    _nan_to_num_rule,
    cost=2,
    forward_cost=lambda x, *replacements: 6 * x.size * costs.ELEMENT,
    holomorphic=False,
    batch=batching.elementwise,
)


@implements(np.nan_to_num)
def nan_to_num(
    x: Operand,
    copy: bool = True,
    nan: Operand = 0.0,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
) -> Array:
    """Replace NaN and infinities by finite numbers. The replaced elements get a gradient of 0.

    The replacements are constants, and `copy=False` is refused.
    """
    if not copy:
        raise ValueError("`nan_to_num` cannot work in place here. Write `t = np.nan_to_num(t)`.")
    return _nan_to_num(x, *constant([nan, posinf, neginf], "the replacements of `nan_to_num`"))
