"""What happens when a NumPy function or ufunc is given a tensor."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from agrad.errors import NotDifferentiableError
from agrad.forks import fence
from agrad.graph.value import Value, is_recorded
from agrad.ops.declare import DISPATCH
from agrad.tensor.conversion import read_only

# Constant almost everywhere, so a plain result loses no gradient.
CONSTANT: frozenset[Any] = frozenset(
    {
        *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
        *(np.isnan, np.isinf, np.isfinite, np.argmax, np.argmin, np.shape, np.ndim, np.size),
    }
)


class Dispatch(Value):
    """NumPy's two override protocols."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = DISPATCH.get(ufunc if method == "__call__" else (ufunc, method))
        if function is not None and not kwargs:
            return function(*inputs)
        if function is None and "scipy.special" in sys.modules:
            importlib.import_module("agrad.ops.special")
            function = DISPATCH.get(ufunc if method == "__call__" else (ufunc, method))
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call(function, getattr(ufunc, method), name, ufunc in CONSTANT, inputs, kwargs)

    def __array_function__(
        self, func: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return _call(DISPATCH.get(func), func, func.__name__, func in CONSTANT, args, kwargs)


def _call(
    ours: Callable[..., Any] | None,
    numpys: Callable[..., Any],
    name: str,
    is_constant: bool,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if ours is not None and "out" not in kwargs:
        return ours(*args, **kwargs)

    def unwrap(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return [*map(unwrap, x)] if isinstance(x, list) else tuple(map(unwrap, x))
        if not is_constant and is_recorded(x):
            raise NotDifferentiableError(
                f"agrad cannot differentiate `{name}`. Pass it t.detach() if you need no gradient "
                "through it, or write its backward in an ag.Function."
            )
        return read_only(x._data) if isinstance(x, Value) else x

    with fence():
        return numpys(*unwrap(args), **{key: unwrap(value) for key, value in kwargs.items()})
