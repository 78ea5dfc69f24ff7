"""NumPy's ways to write into an argument: `out=`, `ufunc.at`, `np.copyto` and its relatives."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.graph import costs
from agrad.graph.node import Shape
from agrad.graph.value import Value, plain, wrap
from agrad.graph.views import held_array
from agrad.ops.indexing.keys import Key, as_key
from agrad.ops.indexing.subscripts import assignable, getitem, scatter, storable
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.following import as_array
from agrad.primitives.operands import NUMBERS, Array, constant, operand
from agrad.tensors.fallback import is_constant, on_arrays
from agrad.tensors.writes import Writes

# The functions that place values in their first argument, with their parameters up to the values.
WRITERS: dict[Any, tuple[str, ...]] = {
    np.copyto: ("dst", "src"),
    np.fill_diagonal: ("a", "val"),
    np.place: ("arr", "mask", "vals"),
    np.put: ("a", "ind", "v"),
    np.put_along_axis: ("arr", "indices", "values"),
    np.putmask: ("a", "mask", "values"),
}

# These compute in the dtype of `out`, if that is wider than their operand's.
_TOTALS: frozenset[Any] = frozenset(
    {
        *(np.sum, np.nansum, np.cumsum, np.nancumsum, np.cumulative_sum, np.trace),
        *(np.prod, np.nanprod, np.cumprod, np.nancumprod, np.cumulative_prod, np.ptp),
    }
)
# So do these, except for integers, which they always add in float64.
_AVERAGES: frozenset[Any] = frozenset({np.mean, np.nanmean, np.var, np.nanvar, np.std, np.nanstd})


def into_array(
    func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], method: str = "__call__"
) -> Any:
    """A call that writes into a plain array, which is fine unless a gradient would be lost."""
    refusal = (
        f"`{name}` would write a recorded tensor into a plain array, which cannot carry its "
        "gradient. Write `a = a + t` instead of `a += t`, or make the array a tensor, with "
        "ag.zeros(shape) or np.zeros_like(t). To drop the gradient on purpose, use t.detach()."
    )
    call = func if method == "__call__" else getattr(func, method)
    return on_arrays(call, name, args, kwargs, is_constant(func, args, method), refusal)


def into_tensor(
    out: Any, compute: Callable[[], Any], casting: Any = "same_kind", broadcasts: bool = False
) -> Any:
    """Make `compute()` the value of `out`, as an in-place operator would."""

    def fitted(current: Any) -> Any:
        result = operand(compute())
        check_cast(result.dtype, current.dtype, casting)
        if broadcasts and result.shape != current.shape:
            result = np.broadcast_to(result, current.shape)
        if result.shape != current.shape:
            raise ValueError(f"`out` has shape {current.shape}, but the result {result.shape}.")
        return storable(result, current.dtype).astype(current.dtype)

    return update(out, fitted)


def widened(x: Any, out: Any) -> Array:
    """An operand in the dtype in which NumPy would accumulate it into `out`."""
    x = operand(x)
    return x.astype(np.result_type(x.dtype, held_array(out).dtype), copy=False)


def widened_arguments(
    func: Any, args: tuple[Any, ...], settings: dict[str, Any], out: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A function's other arguments, so that a total which fits in `out` does not overflow first."""
    if func is np.einsum and settings.get("dtype") is None:
        # The operands follow a string of subscripts, or alternate with lists of them.
        places = range(1, len(args)) if isinstance(args[0], str) else range(0, len(args) - 1, 2)
        return tuple(widened(x, out) if i in places else x for i, x in enumerate(args)), settings
    if func in _TOTALS or func in _AVERAGES:
        call = inspect.signature(func).bind(*args, **settings)
        name, x = next(iter(call.arguments.items()))
        follows_out = func in _TOTALS or operand(x).dtype.kind in "fc"
        if follows_out and call.arguments.get("dtype") is None:
            call.arguments[name] = widened(x, out)
            return call.args, call.kwargs
    return args, settings


def update(target: Any, change: Callable[[Any], Any], within: Key | None = None) -> Any:
    """Give a tensor the value `change(tensor)`, which differs from it only `within` an index."""

    def changed(current: Any, _: None) -> Any:
        result = change(current)
        return result if isinstance(result, Value) else wrap(result)

    return target._update(changed, None, within)


def check_cast(source: np.dtype[Any], target: np.dtype[Any], casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(
            f"cannot write {source} into {target} with casting={casting!r}. Use astype() first."
        )


def write_where(target: Any, mask: Array, values: Any) -> Any:
    """Write the elements of `values` where a followed mask holds."""
    values = storable(values, target.dtype).astype(target.dtype)
    return update(target, lambda current: np.where(mask, values, current))


def as_mask(where: Any) -> Array:
    mask = as_array(constant(where, "`where`"))
    return mask.astype(bool, casting="safe" if hasattr(where, "dtype") else "unsafe")


def write(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """One of the `WRITERS`."""
    names, settings = WRITERS[func], dict(kwargs)
    args += tuple(settings.pop(name) for name in names[len(args) :])
    target, *places, given = args[: len(names)]
    rest = args[len(names) :]
    if not isinstance(target, Writes):
        into_array(func, func.__name__, args, settings)
        return
    shape, dtype = held_array(target).shape, held_array(target).dtype
    values = storable(given, dtype) if func is np.copyto else assignable(given, dtype)
    if func is np.copyto:
        casting = rest[0] if rest else settings.pop("casting", "same_kind")
        rest = ("unsafe", *rest[1:]) if rest else ()
        source = np.result_type(given, dtype) if type(given) in NUMBERS else values.dtype
        check_cast(source, dtype, casting)

    sources = _sources(func, shape, places, values.shape, rest, [*settings], *settings.values())
    written = sources >= 0
    if not isinstance(written, Value):
        target[written] = values.reshape(-1)[sources[written]]
    elif values.size:
        write_where(target, written, values.reshape(-1)[sources])


def _sources_forward(
    func: Any, shape: Shape, places: Any, values: Shape, rest: Any, names: Any, *settings: Any
) -> Any:
    """For each element, which value goes there, or -1: NumPy writes the values' numbers."""
    sources, numbers = np.full(shape, -1), np.arange(math.prod(values)).reshape(values)
    func(sources, *places, numbers, *rest, **dict(zip(names, settings, strict=True)))
    return sources


_sources = ConstantOp(
    "sources",
    _sources_forward,
    forward_cost=lambda func, shape, *others: 3 * math.prod(shape) * costs.ELEMENT,
)


def at(ufunc: np.ufunc, target: Any, index: Any, *others: Any) -> None:
    """`ufunc.at`. Only adding and subtracting are differentiable."""
    name, key = f"{ufunc.__name__}.at", as_key(index)
    if not isinstance(target, Value):
        into_array(ufunc, name, (target, key, *others), {}, "at")
        return

    def accumulated(current: Any) -> Any:
        if ufunc in (np.add, np.subtract) and current.dtype.kind in "fc":
            values = storable(others[0], current.dtype)
            check_cast(values.dtype, current.dtype, "same_kind")
            # Repeats are added up first, which booleans and small integers could not hold.
            values = values.astype(np.result_type(values.dtype, current.dtype), copy=False)
            values = np.broadcast_to(values, getitem(plain(current), key).shape)
            return ufunc(current, scatter(values, current.shape, key)).astype(current.dtype)
        return on_arrays(_copy_after_at, name, (ufunc, current, key, *others), {})

    update(target, accumulated, key)


def _copy_after_at(ufunc: np.ufunc, array: Any, key: Any, *others: Any) -> Any:
    result = np.array(array)
    ufunc.at(result, key, *others)
    return result
