"""Shortcuts and checks that stay right on followed values. See Note [Interpreters].

A followed value will be another one next time, so no Python branch may depend on it. What these
functions get comes from `plain`: an array where the value is known, and a tensor where it is
followed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.batched import one_example
from agrad.graph.value import Value
from agrad.primitives.batching import on_stack
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.operands import Array, holds_tensor, operand


def maybe_any(mask: Array) -> bool:
    """Whether some element may be true. Code that handles those must be right for none, too."""
    return isinstance(mask, Value) or bool(np.count_nonzero(mask))


def surely_all(mask: Array) -> bool:
    """Whether every element is known to be true, so that a shortcut may be taken."""
    return not isinstance(mask, Value) and bool(mask.all())


def either(mask: Array, shortcut: Callable[[], Array], general: Callable[[], Array]) -> Array:
    """`shortcut()` if every element is true, or else `general()`: for two that round differently.

    For a followed mask, both are computed and an op chooses.
    """
    if isinstance(mask, Value):
        return np.where(np.all(mask), shortcut(), general())  # type: ignore[call-overload]
    return shortcut() if mask.all() else general()


def check(wrong: Array, complain: Callable[[], object]) -> None:
    """Call `complain`, which raises or warns, if some element is true: in every replay, too."""
    if isinstance(wrong, Value):
        _check(wrong, complain)
    elif np.count_nonzero(wrong):
        complain()


def refuse(wrong: Array, kind: type[Exception], message: str) -> None:
    """Raise an error if some element is true, through `check`."""
    if maybe_any(wrong):
        check(wrong, functools.partial(_raise, kind, message))


def _raise(kind: type[Exception], message: str) -> NoReturn:
    raise kind(message)


def _check_forward(wrong: Any, complain: Callable[[], object]) -> Any:
    check(wrong, complain)
    return np.zeros((), bool)  # every op gives an array


_check = ConstantOp(
    "check",
    _check_forward,
    batch=on_stack(lambda op, wrong, complain: np.broadcast_to(op(wrong, complain), len(wrong))),
)


def as_array(x: Any, dtype: DTypeLike | None = None) -> Array:
    """`np.asarray`, except that what is followed stays a tensor."""
    if type(x) is np.ndarray or not holds_tensor(x):
        return np.asarray(x, dtype)
    x = operand(x)
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def metadata(x: Array) -> Any:
    """An operand's array, to ask NumPy about its shape, dtype or strides, and never its values."""
    return one_example(x._array) if isinstance(x, Value) else x


def in_c_order(x: Array) -> Array:
    """A result laid out as NumPy's is, so that a write to a reshape of it reaches it too."""
    return x if metadata(x).flags.c_contiguous else x.copy("C")
