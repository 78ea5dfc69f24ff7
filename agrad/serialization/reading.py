"""Reading one safetensors file, or saying what it is instead."""

from __future__ import annotations

import json
import os
from io import BufferedReader
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from agrad.serialization.structure import (
    DTYPES,
    FORMAT,
    FORMAT_KEY,
    ORDER_KEY,
    STRUCTURE_KEY,
    loaded,
    rebuilt,
)

_PICKLES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_DAMAGED = "is truncated or damaged. Download or save it again."

Layout = dict[str, tuple[str, list[int]]]  # each tensor's dtype and shape, in the file's order


def read(path: str) -> dict[Any, Any]:
    """The state in a file."""
    while True:
        with open(path, "rb") as file:  # raises Python's own errors, which name the path
            start = file.read(16)
            metadata, layout = _header(path, start)
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):  # else a save came between
                file.seek(8 + int.from_bytes(start[:8], "little"))
                arrays = {name: _next_array(file, *layout[name]) for name in layout}
                break
    try:
        # Another tool may have added or removed tensors, and kept the metadata.
        if STRUCTURE_KEY in metadata:
            state = dict(rebuilt(json.loads(metadata[STRUCTURE_KEY]), arrays))
            if clash := state.keys() & arrays.keys():
                raise KeyError(min(clash))
            return state | {name: loaded(array) for name, array in arrays.items()}
        order = [name for name in json.loads(metadata.get(ORDER_KEY, "[]")) if name in arrays]
        return {name: loaded(arrays[name]) for name in (*order, *arrays)}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged: its metadata does not match its tensors ({error!r}). "
            "safetensors.numpy.load_file() can still read those."
        ) from error


def _header(path: str, start: bytes) -> tuple[dict[str, str], Layout]:
    """safetensors checks here that the tensors lie one after another, and fill the file."""
    try:
        with safetensors.safe_open(path, "numpy", backend="pread") as reader:
            metadata = reader.metadata() or {}
            slices = {name: reader.get_slice(name) for name in reader.offset_keys()}
            layout = {name: (x.get_dtype(), x.get_shape()) for name, x in slices.items()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} {_diagnosis(start)}") from error
    if (version := metadata.get(FORMAT_KEY, FORMAT)) != FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this agrad reads format {FORMAT}. Upgrade agrad."
        )
    for name, (dtype, _) in layout.items():
        if dtype not in DTYPES and dtype != "BF16":
            raise ValueError(
                f"`{name}` in {path} is quantised to {dtype}, which NumPy lacks. Use the model's "
                "float16, bfloat16 or float32 weights."
            )
    return metadata, layout


def _next_array(file: BufferedReader, dtype: str, shape: list[int]) -> NDArray[Any]:
    # Not safetensors' `get_tensor`, which holds the GIL while it reads, and so stalls the loop even
    # from a thread. Not mapped: that would double the peak memory, and crash if the file shrank.
    native = np.dtype("uint16" if dtype == "BF16" else DTYPES[dtype])
    array = np.empty(shape, native.newbyteorder("<"))
    if file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
        raise ValueError(f"{file.name} {_DAMAGED}")
    if dtype == "BF16":  # the upper half of a float32
        wide = array.astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
    return array.astype(native, copy=False).view(native)


def _diagnosis(start: bytes) -> str:
    if start[8:9] != b"{" and start.startswith(_PICKLES):
        return (
            "is a pickle or a zip archive, as torch.save() writes. Loading one can run any code, "
            "so agrad does not. Convert it: safetensors.torch.save_file(torch.load(path), new). "
            "If np.savez() wrote it, use np.load()."
        )
    if start.startswith(b"version https://"):
        return "is a Git LFS pointer, and not the weights. Fetch them with `git lfs pull`."
    if len(start) > 8 and start[8:9] != b"{":
        return "is not a safetensors file. Write it with ag.save() or safetensors."
    return _DAMAGED
