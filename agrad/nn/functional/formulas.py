"""What the fused ops share.

Note [One formula]. `a *= b` works in place on an array and is recorded on a tensor. So a rule that
applies it only to temporaries of its own is both frugal and differentiable. The left side must
be a tensor whenever the right side may be one.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from agrad.engine.drivers.pieces import in_pieces
from agrad.graph import costs
from agrad.primitives.bound_rules import all_plain
from agrad.primitives.operands import Array, Operand, constant, operand

T = TypeVar("T")

# Elements. A few temporaries of this size stay in the cache. With a quarter of it, two workers
# spend so long on passing the GIL that they save a fifth of GELU's time instead of two fifths.
BLOCK = 1 << 17


def real(x: Operand, name: str) -> tuple[Array, np.dtype[Any]]:
    """`x` in a dtype that is wide enough to compute in, and the dtype for the result."""
    array = operand(x)
    dtype = array.dtype
    if dtype.kind == "c":
        raise TypeError(f"`{name}` takes real numbers, not {dtype}. Pass t.real or abs(t).")
    if dtype.kind != "f":
        return array.astype(np.float64), np.dtype(np.float64)
    if not dtype.isnative:  # as a ufunc would: big-endian float16 does not even equal float16
        dtype = dtype.newbyteorder("=")
    return cast(array, widened(dtype)), dtype


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype to compute in: half precision cannot even count past 2048."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def cast(x: Array, dtype: np.dtype[Any]) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def indices(x: Operand, what: str) -> Array:
    """Integers of any dtype. They are a tensor only if an interpreter follows them."""
    array = operand(constant(x, what))
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{what} must be integers, not {array.dtype}. Convert with .astype(int).")
    return array


def alike(arrays: tuple[Array, ...]) -> bool:
    """Whether all have one shape. Under `vmap`, a rule's gradient may have one axis more."""
    return all(array.shape == arrays[0].shape for array in arrays[1:])


def blockwise(formula: Callable[..., Array], *arrays: Array) -> Array:
    """An elementwise `formula`, in blocks, so that its temporaries stay small. Workers help."""
    first = arrays[0]
    if first.size <= BLOCK or not (all_plain(*arrays) and alike(arrays)):
        return formula(*arrays)
    flat = [array.reshape(-1) for array in arrays]
    out = np.empty(first.size, first.dtype)
    errors: dict[str, Any] = {**np.geterr(), "call": np.geterrcall()}

    @np.errstate(**errors)  # the caller's, on any worker
    def piece(cut: slice) -> None:
        for start in range(cut.start, cut.stop, BLOCK):
            block = slice(start, min(start + BLOCK, cut.stop))
            out[block] = formula(*[array[block] for array in flat])

    in_pieces(piece, first.size, first.size * costs.ELEMENT)  # as one pass: about a block or more
    return out.reshape(first.shape)


def add_into(owned: Any, other: Any) -> Any:
    """`owned + other`, in place unless that would lose precision."""
    return np.add(owned, other, out=owned if owned.dtype == other.dtype else None)


class Stash:
    """What a forward keeps for its rules, and a place for the work that those have in common."""

    __slots__ = ("_last", "kept")

    def __init__(self, kept: Any) -> None:
        self.kept = kept
        self._last: tuple[list[weakref.ref[Any] | None], list[Any]] = ([], [])

    def once(self, grads: tuple[Any, ...], compute: Callable[[], T]) -> T:
        """`compute()`, or what it gave the last rule, if that had the same incoming gradients.

        The result is dropped with those gradients, since a node lives until its call commits.
        """
        # Calls that share the graph may replace each other's result, so it is read in one step.
        seen, box = self._last
        results: list[T] = box[:]
        if results and all((ref and ref()) is g for ref, g in zip(seen, grads, strict=True)):
            return results[0]
        result = compute()
        box = [result]
        refs = [None if g is None else weakref.ref(g, lambda _: box.clear()) for g in grads]
        self._last = (refs, box)
        return result
