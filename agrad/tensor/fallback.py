"""NumPy functions that have no op: they run on plain arrays, unless a gradient would be lost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.forks import fence
from agrad.graph.value import Value, is_recorded, plain
from agrad.ops.operands import operand
from agrad.tensor.conversion import read_only

# Constant almost everywhere, or no numbers at all, so a plain result loses no gradient.
CONSTANT: frozenset[Any] = frozenset(
    {
        *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
        *(np.allclose, np.isclose, np.array_equal, np.array_equiv, np.isin),
        *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.all, np.any),
        *(np.isnan, np.isinf, np.isfinite, np.isneginf, np.isposinf, np.signbit),
        *(np.isreal, np.iscomplex, np.isrealobj, np.iscomplexobj),
        *(np.floor, np.ceil, np.trunc, np.rint, np.fix, np.round, np.around, np.floor_divide),
        *(np.sign, np.heaviside, np.spacing),
        *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition),
        *(np.lexsort, np.searchsorted, np.digitize),
        *(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.linalg.matrix_rank),
        *(np.shape, np.ndim, np.size, np.may_share_memory, np.shares_memory),
        *(np.result_type, np.can_cast, np.common_type, np.min_scalar_type, np.einsum_path),
        *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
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
    """Call NumPy's own function. Unless that is `harmless`, a recorded tensor raises."""

    def unwrap(x: Any) -> Any:
        if isinstance(x, Value):
            if not harmless and is_recorded(x):
                raise NotDifferentiableError(
                    refusal
                    or f"agrad cannot differentiate `{name}`. Pass it t.detach() if you need no "
                    "gradient through it, or write its backward in an ag.Function."
                )
            return read_only(x._data)
        if isinstance(x, list | tuple):
            return [*map(unwrap, x)] if isinstance(x, list) else tuple(map(unwrap, x))
        return x

    # A tensor in another kind of container would send the public function back here for ever. The
    # implementation converts it with `__array__`, which refuses one that is being recorded.
    implementation = getattr(func, "__wrapped__", func)
    settings = {key: unwrap(value) for key, value in kwargs.items()}
    with fence():
        return implementation(*unwrap(args), **settings)
