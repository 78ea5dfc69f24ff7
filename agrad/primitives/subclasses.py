"""Refusing the subclasses of ndarray whose meaning a tensor would lose."""

from collections.abc import Iterable

import numpy as np

MASKED = (
    "a masked array would lose its mask. Use array.filled(value), and np.where to leave the masked "
    "entries out."
)
_ACCEPTED: set[type] = set()  # the types that have passed
_ARITHMETIC = (
    *("__array_ufunc__", "__array_function__", "__add__", "__sub__", "__mul__", "__truediv__"),
    *("__pow__", "__matmul__", "__radd__", "__rsub__", "__rmul__", "__rtruediv__", "__rmatmul__"),
)


def is_masked(kind: type) -> bool:
    return hasattr(kind, "filled") and hasattr(kind, "mask")  # with no import of numpy.ma


def refuse_own_arithmetic(kinds: Iterable[type]) -> None:
    """Raise if one of these types is an array that computes in its own way, as `np.matrix` does.

    NumPy's result would be of that type, and the rest of the program would follow its rules.
    Subclasses that only add attributes or storage, such as `np.memmap`, are plain arrays to us.
    """
    for kind in kinds:
        if kind not in _ACCEPTED:
            if reason := _reason_to_refuse(kind):
                raise TypeError(reason)
            _ACCEPTED.add(kind)


def _reason_to_refuse(kind: type) -> str | None:
    if not issubclass(kind, np.ndarray):
        return None
    if is_masked(kind):
        return MASKED
    if issubclass(kind, np.matrix):
        return (
            "np.matrix makes `*` and `**` matrix products and keeps two axes, which a tensor does "
            "not. Pass np.asarray(matrix), and write `@` for a matrix product."
        )
    if any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _ARITHMETIC):
        return (
            f"{kind.__name__} is an array with arithmetic of its own, which a tensor would not "
            "follow. Pass np.asarray(array) to compute on its bare numbers."
        )
    return None
