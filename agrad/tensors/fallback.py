"""NumPy functions that have no op: they run on plain arrays, unless a gradient would be lost."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.graph.batched import NO_VALUES
from agrad.graph.value import Value, is_recorded, plain
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.operands import contains_tensor, operand, unwrapped
from agrad.tensors.conversion import read_only
from agrad.tensors.fallback_batching import RULES

_SORTING: frozenset[Any] = frozenset({np.argsort, np.argpartition, np.lexsort, np.isin})
# Cheap passes over their arguments that these take. A function that is not listed may sort, too.
_PASSES: dict[Any, float] = {
    **dict.fromkeys(_SORTING, 20),
    **dict.fromkeys([np.searchsorted, np.digitize], 60),
    np.linalg.matrix_rank: 100,
}
# These give arrays whose shapes follow from those of their arguments, so transforms follow them.
_FIXED_SHAPE: frozenset[Any] = _SORTING | {
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal, np.isclose),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.all, np.any),
    *(np.isnan, np.isinf, np.isfinite, np.isneginf, np.isposinf, np.signbit),
    *(np.isreal, np.iscomplex, np.sign, np.heaviside, np.spacing),
    *(np.floor, np.ceil, np.trunc, np.rint, np.fix, np.round, np.around, np.floor_divide),
    *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.searchsorted, np.digitize),
    *(np.count_nonzero, np.linalg.matrix_rank),
}
# Constant almost everywhere, or no numbers at all, so a plain result loses no gradient.
CONSTANT: frozenset[Any] = frozenset(
    {
        *NO_VALUES,
        *_FIXED_SHAPE,
        *(np.allclose, np.array_equal, np.array_equiv, np.min_scalar_type),
        *(np.nonzero, np.flatnonzero, np.argwhere, np.may_share_memory, np.shares_memory),
        *(np.array2string, np.array_repr, np.array_str),
        *(np.save, np.savetxt, np.savez, np.savez_compressed),
    }
)


def is_constant(func: Any, args: tuple[Any, ...], method: str = "__call__") -> bool:
    """Whether this call's result is constant almost everywhere."""
    if func is np.sign:  # of a complex number it is z / |z|
        return not np.iscomplexobj(plain(operand(args[0])))
    if func in (np.heaviside, np.floor_divide) and method not in ("__call__", "outer"):
        return False  # a reduction passes its first element through
    if func is np.heaviside:  # the second argument is the value at 0
        return not is_recorded(operand(args[1]))
    return func in CONSTANT


def on_arrays(
    func: Callable[..., Any],
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    harmless: bool = False,
    refusal: str | None = None,
) -> Any:
    """Call NumPy's own function, as an op. Unless that is `harmless`, a recorded tensor raises."""
    given = (*args, *kwargs.values())
    if not harmless and _holds_recorded(given):
        raise NotDifferentiableError(
            refusal
            or f"agrad cannot differentiate `{name}`. Pass it t.detach() if you need no "
            "gradient through it, or write its backward in an ag.Function."
        )
    if func in NO_VALUES:
        return func(*unwrapped(args), **{key: unwrapped(x) for key, x in kwargs.items()})
    return _numpy_op(func, name, tuple(kwargs))(*given)


class NumpyOp(ConstantOp):
    """One of NumPy's functions. Its last arguments are passed to that as `keywords`."""

    def __init__(self, function: Callable[..., Any], name: str, keywords: tuple[str, ...]) -> None:
        self.function, self.keywords = function, keywords
        ufunc = function if isinstance(function, np.ufunc) else None
        # A function that is not listed may do anything, and one with `out=` writes to an array.
        regular = (ufunc is not None or function in _FIXED_SHAPE) and "out" not in keywords
        super().__init__(
            name.removeprefix("numpy."),
            self._call_numpy,
            elementwise=regular and ufunc is not None and ufunc.signature is None,
            shape_from_values=not regular,
            batch=RULES.get(function) if regular else None,
            cost=_PASSES.get(function, 1 if regular else 10),
        )

    def inputs_of(self, args: Sequence[Any]) -> list[Any]:
        return [_read_only_arrays(x) for x in args]

    def _call_numpy(self, *inputs: Any) -> Any:
        # A tensor in another kind of container would send the public function back here for ever.
        # The implementation converts it with `__array__`, which refuses one that is being recorded.
        implementation = getattr(self.function, "__wrapped__", self.function)
        count = len(inputs) - len(self.keywords)
        keywords = dict(zip(self.keywords, inputs[count:], strict=True))
        return implementation(*inputs[:count], **keywords)


_numpy_op = functools.lru_cache(maxsize=1024)(NumpyOp)


def _holds_recorded(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return contains_tensor(x) and any(map(_holds_recorded, x))
    return is_recorded(x)


def _read_only_arrays(x: Any) -> Any:
    """NumPy's function may write to what it is given, or return a view of it."""
    if isinstance(x, Value):
        return read_only(x._array)
    if isinstance(x, list | tuple) and contains_tensor(x):
        items = [_read_only_arrays(item) for item in x]
        return items if isinstance(x, list) else tuple(items)
    return x
