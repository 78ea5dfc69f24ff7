"""Telling the two kinds of tensor without axes apart, as NumPy does.

Note [Scalars]. NumPy computes with no axes in scalars, which are immutable: `x += dt * v` rebinds
`x`, and what a list kept of it stays as it was. Only a 0-d array that was made as one changes in
place. Programs rely on both, so a tensor that was made as an array says so, with None as its
`_view`. Results that are no views leave that slot unset, except that an element has `ELEMENT`.
"""

from typing import TypeVar

from agrad.graph.value import Value
from agrad.graph.views import held_array

T = TypeVar("T")
V = TypeVar("V", bound=Value)

# Marks a scalar that was read out of a tensor, which whoever writes to it means to change.
ELEMENT = object()


def as_buffer(tensor: V) -> V:
    """Mark a new tensor as an array of its own, which in-place operators change at any rank."""
    tensor._view = None
    return tensor


def as_element(result: T) -> T:
    """Mark a new result of indexing as an element, if it is a tensor without axes."""
    if isinstance(result, Value) and not held_array(result).ndim:
        result._view = ELEMENT
    return result


def is_scalar(tensor: Value) -> bool:
    """Whether NumPy would have a scalar here. One that keeps a `.grad` never is."""
    if held_array(tensor).ndim or hasattr(tensor, "_leaf"):
        return False
    return getattr(tensor, "_view", ELEMENT) is ELEMENT


def of_same_kind(result: V, source: Value) -> V:
    """A copy of `source`, which is a scalar only if that is."""
    return result if is_scalar(source) else as_buffer(result)
