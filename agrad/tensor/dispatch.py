"""What happens when a NumPy function or ufunc is given a tensor."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from agrad.graph.value import Result, Value, plain
from agrad.ops.declare import DISPATCH
from agrad.ops.operands import NUMBERS, operand
from agrad.tensor import outputs
from agrad.tensor.fallback import is_constant, on_arrays

_GUFUNC_KEYWORDS = frozenset({"axes", "axis", "keepdims"})


class Dispatch(Value):
    """NumPy's two override protocols."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and (function := DISPATCH.get(ufunc)) is not None:
            return function(*inputs)
        return _ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, func: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if "out" in kwargs:
            settings = dict(kwargs)
            out = settings.pop("out")
            if out is None:
                return self.__array_function__(func, types, args, settings)
            if not isinstance(out, Value):
                return outputs.into_array(func, func.__name__, args, kwargs)
            return outputs.into_tensor(
                out, lambda: self.__array_function__(func, types, args, settings)
            )
        function = DISPATCH.get(func)
        if function is not None and not (func is np.where and len(args) == 1):
            return function(*args, **kwargs)
        if func in outputs.WRITERS:
            return outputs.write(func, args, kwargs)
        return on_arrays(func, _name(func), args, kwargs, is_constant(func, args))


def call(func: Callable[..., Any], /, *args: Any, **keywords: Any) -> Result:
    """For a method: call a NumPy function on a tensor, with the keywords that are not None."""
    given = {name: value for name, value in keywords.items() if value is not None}
    result: Result = func(*args, **given)
    return result


def _name(func: Any) -> str:
    return f"{func.__module__}.{func.__name__}"


def _ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if method == "at":
        return outputs.at(ufunc, *inputs)
    targets = kwargs.get("out", ())
    if any(isinstance(out, np.ndarray) for out in targets):
        return outputs.into_array(ufunc, name, inputs, kwargs, method)
    if len(targets) > 1:
        raise TypeError(f"`{name}` cannot write several outputs into tensors. Leave out `out=`.")
    if method == "__call__" and (targets or "where" in kwargs) and ufunc.nout == 1:
        return _elementwise_into(ufunc, inputs, kwargs)
    if targets:
        del kwargs["out"]
        return outputs.into_tensor(targets[0], lambda: _ufunc(ufunc, method, inputs, kwargs))

    function = _ours(ufunc, method)
    if function is None and method == "outer" and _ours(ufunc, "__call__"):
        x, y = map(operand, inputs)
        return _ufunc(ufunc, "__call__", (x.reshape(x.shape + (1,) * y.ndim), y), kwargs)
    if function is None:
        harmless = is_constant(ufunc, inputs, method)
        return on_arrays(getattr(ufunc, method), name, inputs, kwargs, harmless)
    if method in ("__call__", "outer"):
        return _with_keywords(function, getattr(ufunc, method), name, inputs, kwargs)
    return function(*inputs, **kwargs)


def _ours(ufunc: np.ufunc, method: str) -> Callable[..., Any] | None:
    if "scipy.special" in sys.modules and "agrad.ops.special" not in sys.modules:
        importlib.import_module("agrad.ops.special")
    return DISPATCH.get(ufunc if method == "__call__" else (ufunc, method))


def _with_keywords(
    ours: Callable[..., Any],
    numpys: Callable[..., Any],
    name: str,
    inputs: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Our ufuncs take `dtype`. The keywords that every ufunc shares are dealt with here."""
    defaults = {"casting": "same_kind", "order": "K", "subok": True, "where": True}
    settings = {
        key: value
        for key, value in kwargs.items()
        if not (key in defaults and type(value) in (str, bool) and value == defaults[key])
    }
    unusual = sorted(settings.keys() - _GUFUNC_KEYWORDS - {"dtype"})
    if not unusual:
        return ours(*inputs, **settings)
    return on_arrays(numpys, f"{name}(..., {unusual[0]}=...)", inputs, kwargs)


def _elementwise_into(ufunc: np.ufunc, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call with `where=`, or with a tensor as `out=`."""
    (out,), where = kwargs.pop("out", (None,)), kwargs.pop("where", True)
    casting = kwargs.get("casting", "same_kind")
    if casting == "unsafe" and kwargs.get("dtype") is None:
        del kwargs["casting"]  # it is about the output alone
    if where is True:
        if out is None:
            return _ufunc(ufunc, "__call__", inputs, kwargs)
        return outputs.into_tensor(
            out, lambda: _ufunc(ufunc, "__call__", inputs, kwargs), casting, not ufunc.signature
        )
    if ufunc.signature:
        raise TypeError(f"`{ufunc.__name__}` is not elementwise, so it takes no `where=`.")

    # Only the chosen elements are computed, so the others can neither warn nor give NaN.
    mask = outputs.as_mask(where)
    operands = [x if type(x) in NUMBERS else operand(x) for x in inputs]
    shapes = [np.shape(plain(x)) for x in (mask, out, *operands)]
    mask = np.broadcast_to(mask, np.broadcast_shapes(*shapes))
    chosen = [x if type(x) in NUMBERS else np.broadcast_to(x, mask.shape)[mask] for x in operands]
    values = _ufunc(ufunc, "__call__", tuple(chosen), kwargs)
    if out is None:
        out = np.zeros_like(values, shape=mask.shape)
    outputs.check_cast(values.dtype, out.dtype, casting)
    out[mask] = values
    return out
