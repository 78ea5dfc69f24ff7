"""What happens when a NumPy function or ufunc is given a tensor."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any, Literal, Self

import numpy as np

from agrad.graph.kernels import load_module
from agrad.graph.value import Tensor, Value
from agrad.ops.indexing.subscripts import with_item
from agrad.ops.reductions.ufunc_methods import UFUNC_METHODS
from agrad.ops.shape.reshaping import refuse_subok
from agrad.primitives.operands import NUMBERS, holds_tensor, operand
from agrad.primitives.publishing import DISPATCH
from agrad.primitives.subclasses import refuse_own_arithmetic
from agrad.tensors import outputs
from agrad.tensors.fallback import CONSTANT, is_constant, on_arrays

# These pass their keywords on, so one that is called `out` is not an output.
_ANY_KEYWORDS = frozenset({np.apply_along_axis, np.savez, np.savez_compressed})


class Dispatch(Value):
    """NumPy's two override protocols, and the array API standard's."""

    __slots__ = ()

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        # NumPy refuses a version that it does not know.
        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return load_module("agrad.array_api")

    def to_device(self, device: Literal["cpu"], /, *, stream: None = None) -> Self:
        """The tensor itself: "cpu" is the only device."""
        np.empty(0).to_device(device, stream=stream)
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and (function := DISPATCH.get(ufunc)) is not None:
            # A call without * stays inside the interpreter's loop, and is the quicker for it.
            return function(inputs[0]) if len(inputs) == 1 else function(*inputs)
        return _ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, func: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if len(args) > 2 and (names := _from_out(func, len(args))):
            kwargs = dict(zip(names, args[-len(names) :], strict=True), **kwargs)
            args = args[: -len(names)]
        if "out" in kwargs and func not in _ANY_KEYWORDS:
            settings = dict(kwargs)
            out = settings.pop("out")
            if out is None:
                return self.__array_function__(func, types, args, settings)
            if not isinstance(out, Value):
                return outputs.into_array(func, func.__name__, args, kwargs)

            def compute() -> Any:
                widened = outputs.widened_arguments(func, args, settings, out)
                return self.__array_function__(func, types, *widened)

            return outputs.into_tensor(out, compute)
        function = DISPATCH.get(func)
        if function is not None:
            if len(types) > 1:
                refuse_own_arithmetic(types)
            return function(*args, **kwargs)
        if func in outputs.WRITERS:
            return outputs.write(func, args, kwargs)
        return on_arrays(func, _name(func), args, kwargs, is_constant(func, args))


def call(func: Callable[..., Any], /, *args: Any, **keywords: Any) -> Tensor:
    """For a method: call a NumPy function on a tensor, with the keywords that are not None."""
    given = {name: value for name, value in keywords.items() if value is not None}
    result: Tensor = func(*args, **given)
    return result


@functools.cache
def _from_out(func: Any, count: int) -> tuple[str, ...]:
    """The names of those among `count` positional arguments that come from `out` on."""
    try:
        parameters = inspect.signature(func).parameters.values()
    except ValueError:  # before NumPy 2.4, functions written in C have no signature
        return ()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return tuple(names[names.index("out") : count]) if "out" in names else ()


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
        return _method_into(ufunc, method, inputs, kwargs)

    function = _our_function(ufunc, method)
    if function is None:
        harmless = is_constant(ufunc, inputs, method)
        numpys = ufunc if method == "__call__" else getattr(ufunc, method)
        return on_arrays(numpys, name, inputs, kwargs, harmless)
    refuse_own_arithmetic(map(type, inputs))
    if method in ("__call__", "outer"):
        return _with_keywords(ufunc, function, inputs, kwargs)
    return function(*inputs, **kwargs)


def _our_function(ufunc: np.ufunc, method: str) -> Callable[..., Any] | None:
    if method != "__call__":
        return UFUNC_METHODS.get((ufunc, method))
    if ufunc not in DISPATCH and ufunc not in CONSTANT and "scipy.special" in sys.modules:
        load_module("agrad.ops.special.registry")
    return DISPATCH.get(ufunc)


def _with_keywords(
    ufunc: np.ufunc, ours: Callable[..., Any], inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Our ufuncs take `dtype`. The other keywords that all ufuncs share are dealt with here."""
    settings = dict(kwargs)
    refuse_subok(settings.pop("subok", True))
    order = settings.pop("order", None) or "K"
    for key in ("signature", "where"):
        if settings.pop(key, True) is not True:
            raise TypeError(
                f"`{ufunc.__name__}` does not support `{key}=` here. Choose the type with dtype=, "
                "and elements with np.where."
            )
    if (casting := settings.pop("casting", None)) is not None:
        given = [type(x) if type(x) in (int, float, complex) else operand(x).dtype for x in inputs]
        signature = (None,) * ufunc.nin + (settings.get("dtype"),) * ufunc.nout
        ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=signature, casting=casting)
    result = ours(*inputs, **settings)
    if order == "K":
        return result
    return tuple(x.copy(order) for x in result) if ufunc.nout > 1 else result.copy(order)


def _method_into(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A call of `reduce`, `outer` or another method, with a tensor as `out=`."""
    (out,) = kwargs.pop("out")
    refuse_own_arithmetic(map(type, inputs))

    def compute() -> Any:
        first, *others = inputs
        if method != "outer" and kwargs.get("dtype") is None:
            first = outputs.widened(first, out)
        return _ufunc(ufunc, method, (first, *others), kwargs)

    return outputs.into_tensor(out, compute)


def _elementwise_into(ufunc: np.ufunc, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call with `where=`, or with a tensor as `out=`."""
    (out,), where = kwargs.pop("out", (None,)), kwargs.pop("where", True)
    casting = kwargs.get("casting", "same_kind")
    if where is True:
        if out is None:
            return _ufunc(ufunc, "__call__", inputs, kwargs)
        return outputs.into_tensor(
            out, lambda: _ufunc(ufunc, "__call__", inputs, kwargs), casting, not ufunc.signature
        )
    if ufunc.signature:
        raise TypeError(f"`{ufunc.__name__}` is not elementwise, so it takes no `where=`.")

    refuse_own_arithmetic(map(type, inputs))
    mask = outputs.as_mask(where)
    operands = [x if type(x) in NUMBERS else operand(x) for x in inputs]
    shape = np.broadcast_shapes(*[getattr(x, "shape", ()) for x in (mask, out, *operands)])
    if out is not None and out.shape != shape:
        raise ValueError(f"`out` has shape {out.shape}, but the result {shape}.")
    mask = np.broadcast_to(mask, shape)
    followed = holds_tensor(mask)

    # Only the chosen elements are computed, so the others can neither warn nor give NaN.
    def chosen(x: Any) -> Any:
        if followed:  # how many they are must not decide a shape, so ones stand in for the others
            return np.where(mask, x, x.dtype.type(1))
        return np.broadcast_to(x, shape)[mask]

    arguments = tuple(x if type(x) in NUMBERS else chosen(x) for x in operands)
    values = _ufunc(ufunc, "__call__", arguments, kwargs)
    if out is None:  # NumPy leaves the other elements as it finds them in memory
        zeros = np.zeros(shape, values.dtype)
        return np.where(mask, values, zeros) if followed else with_item(zeros, mask, values)
    outputs.check_cast(values.dtype, out.dtype, casting)
    if followed:
        return outputs.write_where(out, mask, values)
    out[mask] = values
    return out
