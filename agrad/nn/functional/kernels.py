"""What the fused ops share.

Note [One formula]. `a *= b` works in place on an array and is recorded on a tensor. So a rule that
applies it only to temporaries of its own is both frugal and differentiable. The left side must
be a tensor whenever the right side may be one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from agrad.graph.value import plain
from agrad.primitives.layout import all_plain
from agrad.primitives.operands import Array, Operand, constant, operand

BLOCK = 1 << 16  # elements; a few float32 temporaries of this size stay in a core's cache


def real(x: Operand, name: str) -> tuple[Array, np.dtype[Any]]:
    """`x` in a dtype that is wide enough to compute in, and the dtype for the result."""
    array = operand(x)
    dtype = array.dtype
    if dtype.kind == "c":
        raise TypeError(f"`{name}` takes real numbers, not {dtype}. Pass t.real or abs(t).")
    if dtype.kind != "f":
        return array.astype(np.float64), np.dtype(np.float64)
    return (array.astype(np.float32) if dtype == np.float16 else array), dtype


def cast(x: Array, dtype: np.dtype[Any]) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def indices(x: Operand, what: str) -> Any:
    array = np.asarray(constant(x, what))
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{what} must be integers, not {array.dtype}. Convert with .astype(int).")
    return array.astype(np.intp, copy=False)


def blockwise(formula: Callable[..., Array], *arrays: Array) -> Array:
    """An elementwise `formula` of like arrays, in blocks, so that its temporaries stay small."""
    first = arrays[0]
    if first.size <= BLOCK or not all_plain(*arrays):
        return formula(*arrays)
    flat = [array.reshape(-1) for array in arrays]
    out = np.empty(first.size, first.dtype)
    for start in range(0, first.size, BLOCK):
        block = slice(start, start + BLOCK)
        out[block] = formula(*[array[block] for array in flat])
    return out.reshape(first.shape)


def gated(g: Array, mask: Any) -> Array:
    """`np.where(mask, g, 0)`. A product is much faster, and the same unless it meets inf or NaN."""
    product = g * mask
    top = plain(product).max(initial=0)
    return product if top == top else np.where(mask, g, 0)


def add_into(owned: Any, other: Any) -> Any:
    """`owned + other`, in place unless that would lose precision."""
    return np.add(owned, other, out=owned if owned.dtype == other.dtype else None)
