"""The methods of NumPy's binary ufuncs: `reduce`, `accumulate` and `outer`."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.graph.value import is_recorded, plain
from agrad.ops.reductions import basic, scans
from agrad.ops.reductions.lanes import as_mask, masked, reduced_axes, tied, to_lanes
from agrad.ops.reductions.recurrences import recur, recur_backwards, times
from agrad.ops.reductions.surrogates import surrogate
from agrad.primitives import batching
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import surely_all
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Axis, Operand, operand
from agrad.primitives.publishing import implements

_BINARY: tuple[np.ufunc, ...] = (
    *(np.add, np.subtract, np.multiply, np.divide, np.remainder, np.fmod, np.power),
    *(np.float_power, np.hypot, np.arctan2, np.copysign),
    *(np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2),
)

Weigh = Callable[[Array, Any], Array]


def _by_tie(x: Array, best: Any) -> Array:
    return tied(x, best).astype(np.promote_types(best.real.dtype, np.float32))


def _by_power(power: np.ufunc) -> Weigh:
    def weigh(x: Array, best: Any) -> Array:
        if surely_all(np.isfinite(best)):
            return power(x - best)
        return power(np.where(np.isinf(best) & (plain(x) == best), 0, x - best))

    return weigh


# These ufuncs split a gradient among the elements in proportion to a weight. It is relative to
# the best element, which the first ufunc finds, so it cannot overflow and infinities just tie.
_WEIGHTS: dict[np.ufunc, tuple[np.ufunc, Weigh]] = {
    **{ufunc: (ufunc, _by_tie) for ufunc in (np.maximum, np.minimum, np.fmax, np.fmin)},
    np.logaddexp: (np.maximum, _by_power(np.exp)),
    np.logaddexp2: (np.maximum, _by_power(np.exp2)),
}


def _reduce_each(op: Op, size: int, x: Any, where: Any) -> Array:
    """The lanes of all the examples, as those of one."""
    lanes, length = x.shape
    if where is not True:
        where = batching.stacked(where, size).reshape(size * lanes, length)
    return op(batching.stacked(x, size).reshape(size * lanes, length), where).reshape(size, lanes)


def _weighted_reduce(ufunc: np.ufunc) -> Callable[..., Array]:
    pick, weigh = _WEIGHTS[ufunc]

    def rule(g: Array, x: Array, where: Any) -> Array:
        best = pick.reduce(plain(x), 1, keepdims=True, initial=-np.inf, where=where)
        weights = masked(weigh(x, best), where)
        return masked(times(g[:, None], weights / weights.sum(1, keepdims=True)), where)

    name = f"{ufunc.__name__}.reduce"
    return primitive(
        name, lambda x, where: ufunc.reduce(x, 1, where=where), rule, cost=12, batch=_reduce_each
    )


def _weighted_accumulate(ufunc: np.ufunc) -> Callable[..., Array]:
    pick, weigh = _WEIGHTS[ufunc]

    def rule(g: Array, x: Array, axis: int) -> Array:
        g, x = np.swapaxes(g, axis, -1), np.swapaxes(x, axis, -1)
        best = pick.accumulate(plain(x), -1)
        weights, rescale = weigh(x, best), weigh(best[..., :-1], best[..., 1:])
        shares = repair_zeros(g, g / recur(rescale, weights))
        return np.swapaxes(times(weights, recur_backwards(rescale, shares)), axis, -1)

    name = f"{ufunc.__name__}.accumulate"
    return primitive(
        name, lambda x, axis: ufunc.accumulate(x, axis), rule, cost=60, batch=batching.along("axis")
    )


def _signed(x: Array, axis: int) -> Array:
    """`x` with all but the first element negated, so that adding does what subtracting would."""
    signs = np.where(np.arange(x.shape[axis]) == 0, 1, -1).astype(x.dtype)
    return x * signs.reshape((-1,) + (1,) * (x.ndim - 1 - axis))


_REDUCTIONS: dict[np.ufunc, Callable[..., Array]] = {
    np.add: basic.sum,
    np.multiply: basic.prod,
}
_EXTREMES = {
    ufunc: basic.extreme(f"{ufunc.__name__}.reduce", ufunc)
    for ufunc in (np.maximum, np.minimum, np.fmax, np.fmin)
}
_LOG_SUMS = {ufunc: _weighted_reduce(ufunc) for ufunc in (np.logaddexp, np.logaddexp2)}
_SCANS: dict[np.ufunc, Callable[..., Array]] = {
    np.add: scans.cumsum,
    np.subtract: lambda x, axis: scans.cumsum(_signed(x, axis), axis),
    np.multiply: scans.cumprod,
    **{ufunc: _weighted_accumulate(ufunc) for ufunc in _WEIGHTS},
}
_as_reduction = surrogate("reduce")


def _reduce_forward(
    x: Any, ufunc: np.ufunc, axis: Axis, dtype: Any, keepdims: bool, where: Any, initial: Any
) -> Any:
    options = {} if initial is None else {"initial": initial[()]}
    return ufunc.reduce(x, axis, dtype, keepdims=keepdims, where=where, **options)


_numpys_reduce = ConstantOp("reduce", _reduce_forward, cost=12, batch=batching.along("axis"))
_numpys_accumulate = ConstantOp(
    "accumulate",
    lambda x, ufunc, axis, dtype: ufunc.accumulate(x, axis, dtype),
    cost=12,
    batch=batching.along("axis"),
)


def _fold(ufunc: np.ufunc, lanes: Array, where: Any) -> Array:
    """Reduce each row, over the elements that `where` selects. The first one always counts."""
    if ufunc in _LOG_SUMS:
        return _LOG_SUMS[ufunc](lanes, where)
    if ufunc is np.subtract:
        return masked(_signed(lanes, 1), where).sum(1)
    out = lanes[:, 0]
    for i in range(1, lanes.shape[1]):
        step = ufunc(out, lanes[:, i])
        out = step if where is True else np.where(where[:, i], step, out)
    return out


def _reduce(
    ufunc: np.ufunc,
    array: Operand,
    axis: Axis = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    if ufunc in _REDUCTIONS:
        function = _REDUCTIONS[ufunc]
        return function(array, axis, dtype, keepdims=keepdims, initial=initial, where=where)
    x = operand(array) if dtype is None else operand(array).astype(dtype)
    if ufunc in _EXTREMES:
        return _EXTREMES[ufunc](x, axis, keepdims, initial, where)

    where = as_mask(where)
    given = None if initial is None else operand(initial)
    value = _numpys_reduce(x, ufunc, axis, dtype, keepdims, where, given)

    def formula() -> Array:
        lanes = to_lanes(x, axis).astype(value.dtype)
        mask = where if where is True else to_lanes(np.broadcast_to(where, x.shape), axis)
        start = ufunc.identity if initial is None and ufunc not in _LOG_SUMS else initial
        if start is not None:
            first = np.broadcast_to(basic.as_initial(start, value.dtype), (value.size, 1))
            lanes = np.concatenate([first, lanes], axis=1)
            mask = mask if mask is True else np.insert(mask, 0, True, axis=1)
        return _fold(ufunc, lanes, mask)

    return _as_reduction(value, formula, x, initial)


def _accumulate(ufunc: np.ufunc, array: Operand, axis: Any = 0, dtype: Any = None) -> Array:
    x = operand(array) if dtype is None else operand(array).astype(dtype)
    if not (is_recorded(x) and x.ndim):
        return _numpys_accumulate(x, ufunc, axis, dtype)
    axes = reduced_axes(axis, x.ndim)
    if len(axes) != 1:
        raise ValueError(f"`accumulate` runs along one axis, not {len(axes)}. Pass an integer.")
    if ufunc in _SCANS:
        return _SCANS[ufunc](x, axes[0])
    x = x.astype(ufunc.resolve_dtypes((x.dtype, x.dtype, None))[2])
    steps = list(itertools.accumulate(np.moveaxis(x, axes[0], 0), ufunc))
    return np.stack(steps, axes[0]) if steps else x


def _outer(ufunc: np.ufunc, a: Operand, b: Operand, /, **options: Any) -> Array:
    x, y = operand(a), operand(b)
    return ufunc(x.reshape(x.shape + (1,) * y.ndim), y, **options)


_METHODS: dict[str, Callable[..., Array]] = {
    "reduce": _reduce,
    "accumulate": _accumulate,
    "outer": _outer,
}
# What `np.add.reduce` and its like reach when given a tensor, by ufunc and method.
UFUNC_METHODS: dict[tuple[np.ufunc, str], Callable[..., Array]] = {
    (ufunc, name): implements()(functools.partial(method, ufunc))
    for ufunc in _BINARY
    for name, method in _METHODS.items()
}
