"""The standard's functions that agrad lacks, or has with other conventions."""

from __future__ import annotations

from typing import Any

import numpy as np

from agrad.graph.value import Tensor, Value, plain
from agrad.ops.shape.creating import asarray
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements, implements_many

__all__ = [
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "count_nonzero",
    "empty",
    "equal",
    "eye",
    "finfo",
    "floor",
    "floor_divide",
    "from_dlpack",
    "greater",
    "greater_equal",
    "iinfo",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "nextafter",
    "nonzero",
    "not_equal",
    "round",
    "searchsorted",
    "sign",
    "signbit",
    "trunc",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

# NumPy's own, with tensors for results. One that would lose a gradient raises, as it always does.
_giving_tensors = implements_many()
all = _giving_tensors(np.all)
any = _giving_tensors(np.any)
arange = _giving_tensors(np.arange)
argmax = _giving_tensors(np.argmax)
argmin = _giving_tensors(np.argmin)
bitwise_and = _giving_tensors(np.bitwise_and)
bitwise_invert = _giving_tensors(np.bitwise_invert)
bitwise_left_shift = _giving_tensors(np.bitwise_left_shift)
bitwise_or = _giving_tensors(np.bitwise_or)
bitwise_right_shift = _giving_tensors(np.bitwise_right_shift)
bitwise_xor = _giving_tensors(np.bitwise_xor)
ceil = _giving_tensors(np.ceil)
count_nonzero = _giving_tensors(np.count_nonzero)
empty = _giving_tensors(np.empty)
equal = _giving_tensors(np.equal)
eye = _giving_tensors(np.eye)
floor = _giving_tensors(np.floor)
floor_divide = _giving_tensors(np.floor_divide)
greater = _giving_tensors(np.greater)
greater_equal = _giving_tensors(np.greater_equal)
isfinite = _giving_tensors(np.isfinite)
isinf = _giving_tensors(np.isinf)
isnan = _giving_tensors(np.isnan)
less = _giving_tensors(np.less)
less_equal = _giving_tensors(np.less_equal)
logical_and = _giving_tensors(np.logical_and)
logical_not = _giving_tensors(np.logical_not)
logical_or = _giving_tensors(np.logical_or)
logical_xor = _giving_tensors(np.logical_xor)
nextafter = _giving_tensors(np.nextafter)
nonzero = _giving_tensors(np.nonzero)
not_equal = _giving_tensors(np.not_equal)
round = _giving_tensors(np.round)
searchsorted = _giving_tensors(np.searchsorted)
sign = _giving_tensors(np.sign)
signbit = _giving_tensors(np.signbit)
trunc = _giving_tensors(np.trunc)
unique_all = _giving_tensors(np.unique_all)
unique_counts = _giving_tensors(np.unique_counts)
unique_inverse = _giving_tensors(np.unique_inverse)
unique_values = _giving_tensors(np.unique_values)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor with the values of another library's array."""
    return asarray(x if isinstance(x, Value) else np.from_dlpack(x), device=device, copy=copy)


@implements()
def argsort(
    x: Operand, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Array:
    """The indices that sort `x`. Equal elements keep their order, in both directions."""
    values = plain(operand(x))
    if not descending:
        return np.argsort(values, axis, stable=stable)
    return (
        values.shape[axis]
        - 1
        - np.flip(np.argsort(np.flip(values, axis), axis, stable=stable), axis)
    )


def finfo(type: Any, /) -> Any:
    """The limits of a floating-point dtype, or of a tensor's."""
    return np.finfo(np.result_type(type))


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype, or of a tensor's."""
    return np.iinfo(np.result_type(type))
