"""Between a nested state and what a file holds: named arrays, and metadata.

Format 1. The metadata has "agrad_format": "1". A flat dict of tensors is stored under its own
keys, whose order is a JSON list in "agrad_order". Anything else has "agrad_structure": JSON in
which None, booleans, numbers and strings stand for themselves, and the rest is an object with one
key: {"dict": [[key, value], ...]}, {"list": [...]}, {"tuple": [...]}, {"tensor": name}, or
{"complex": name} for complex128, which is stored as float64 with a last axis of 2.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agrad.graph.scalars import as_buffer
from agrad.graph.value import concrete, wrap
from agrad.modes import MODE

FORMAT = "1"
FORMAT_KEY, STRUCTURE_KEY, ORDER_KEY = "agrad_format", "agrad_structure", "agrad_order"

# safetensors' name for each dtype that NumPy has.
DTYPES = {
    "BOOL": "bool",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_SAVED = {*DTYPES.values(), "bfloat16", "complex128"}

Arrays = dict[str, NDArray[Any]]


def flattened(state: Mapping[Any, Any]) -> tuple[Any, Arrays]:
    """The structure of a state, and its arrays, named by the keys that lead to them."""
    arrays: Arrays = {}
    return _flattened(state, (), arrays), arrays


def rebuilt(structure: Any, arrays: Arrays) -> Any:
    """The state again, from arrays as they were stored. It takes those out of `arrays`."""
    if not isinstance(structure, dict):
        return structure
    ((kind, content),) = structure.items()
    if kind == "tensor":
        return loaded(arrays.pop(content))
    if kind == "complex":
        return loaded(arrays.pop(content).view(np.complex128)[..., 0])
    if kind == "dict":
        return {key: rebuilt(value, arrays) for key, value in content}
    return {"list": list, "tuple": tuple}[kind](rebuilt(item, arrays) for item in content)


def loaded(array: NDArray[Any]) -> Any:
    """A tensor that `*=` changes in place even if it has no axes. See Note [Scalars]."""
    return as_buffer(wrap(array))


def stored(array: NDArray[Any]) -> NDArray[Any]:
    """An array as safetensors needs it, which writes the memory of any layout as it lies."""
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    return array[..., None].view(np.float64) if array.dtype == np.complex128 else array


def _flattened(value: Any, trail: tuple[Any, ...], arrays: Arrays) -> Any:
    name = ".".join(map(str, trail))
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":  # a time would lose its unit
        value = value.item()
    if isinstance(value, None | bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        if bad := [key for key in value if not isinstance(key, str | int)]:
            raise TypeError(f"keys must be strings or integers, not {bad[0]!r:.80}.")
        return {"dict": [[key, _flattened(x, (*trail, key), arrays)] for key, x in value.items()]}
    if isinstance(value, list | tuple):
        items = [_flattened(x, (*trail, index), arrays) for index, x in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    array = concrete(value, "saves a file")
    if not isinstance(array, np.ndarray) or _is_masked(array):
        raise TypeError(
            f"cannot save `{name}`, a {type(value).__name__}. Files hold tensors, arrays, numbers "
            "and strings; for a model or an optimiser, pass its state_dict()."
        )
    if array.dtype.name not in _SAVED:
        raise TypeError(
            f"cannot save `{name}`: files hold no {array.dtype}. Convert it with .astype()."
        )
    while name in arrays or name == "__metadata__":  # as with {"a.b": x, "a": {"b": y}}
        name += "'"
    # Under `compute`, another task may write to a plain array while the file is being written.
    arrays[name] = array.copy() if array is value and MODE.get().runner is not None else array
    return {"complex" if array.dtype.name == "complex128" else "tensor": name}


def _is_masked(array: NDArray[Any]) -> bool:
    return type(array) is not np.ndarray and np.ma.isMaskedArray(array)  # `np.ma` is a slow import
