"""`save` and `load`: state in safetensors files, which hold no code and which PyTorch can read.

Format 1. The metadata has "agrad_format": "1". A flat dict of tensors is stored under its own
keys. Anything else also has "agrad_structure": JSON in which None, booleans, numbers and strings
stand for themselves, and the rest is an object with one key: {"dict": [[key, value], ...]},
{"list": [...]}, {"tuple": [...]}, {"tensor": name}, or {"complex": name} for complex128, which
is stored as float64 with a last axis of 2.
"""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from agrad import Tensor

_FORMAT = "1"
_VERSION_KEY, _STRUCTURE_KEY = "agrad_format", "agrad_structure"
_PICKLES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def save(state: Mapping[Any, Any], path: str | os.PathLike[str]) -> None:
    """Write a state dict to a safetensors file. A crash leaves the old file whole.

    It blocks: on a loop, use `await ag.to_thread(ag.save, model.state_dict(), path)`.

    Args:
        state: Tensors and arrays, in dicts, lists and tuples, with numbers, strings and None.
        path: The file, which is replaced if it exists.

    >>> ag.save({"w": ag.tensor([1.0, 2.0]), "step": 7}, "run.safetensors")
    >>> state = ag.load("run.safetensors")
    >>> state["w"].tolist(), state["step"]
    ([1.0, 2.0], 7)
    """
    if not isinstance(state, Mapping):
        raise TypeError(
            f"save() takes a dict and then a path, not a {type(state).__name__} first. Pass "
            'model.state_dict(), or {"name": tensor}.'
        )
    arrays: dict[str, NDArray[Any]] = {}
    structure = _flattened(state, (), arrays)
    metadata = {"format": "pt", _VERSION_KEY: _FORMAT}  # Transformers looks for the first
    if structure != {"dict": [[name, {"tensor": name}] for name in arrays]}:
        metadata[_STRUCTURE_KEY] = json.dumps(structure)
    _write(arrays, metadata, Path(path).resolve())


def load(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """Read a safetensors file, from `save`, PyTorch or Hugging Face.

    Arrays come back as tensors that require no grad. bfloat16 becomes float32, which is exact.
    """
    with open(path, "rb") as file:  # also raises Python's own errors, which name the path
        start = file.read(16)
    try:
        # Not mapped: that would double the peak memory, and crash if the file shrank meanwhile.
        with safetensors.safe_open(path, "numpy", backend="pread") as reader:
            metadata = reader.metadata() or {}
            if (version := metadata.get(_VERSION_KEY, _FORMAT)) != _FORMAT:
                raise ValueError(
                    f"{path} has format {version}, and this agrad reads format {_FORMAT}. Upgrade "
                    "agrad."
                )
            tensors = {name: _read(reader, name, path) for name in reader.offset_keys()}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} {_diagnosis(start)}") from error
    if _STRUCTURE_KEY not in metadata:
        return tensors
    try:
        return dict(_rebuilt(json.loads(metadata[_STRUCTURE_KEY]), tensors))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged: its metadata does not match its tensors ({error!r}). "
            "safetensors.numpy.load_file() can still read those."
        ) from error


def _flattened(value: Any, trail: tuple[Any, ...], arrays: dict[str, NDArray[Any]]) -> Any:
    """The structure of `value`. Its arrays go into `arrays`, named by the keys that lead there."""
    name = ".".join(map(str, trail))
    if isinstance(value, np.generic):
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
    array = value.numpy() if isinstance(value, Tensor) else value
    if not isinstance(array, np.ndarray) or np.ma.isMaskedArray(array):
        raise TypeError(
            f"cannot save `{name}`, a {type(value).__name__}. Files hold tensors, arrays, numbers "
            "and strings; for a model or an optimiser, pass its state_dict()."
        )
    # safetensors would write the memory of any other layout as it lies, without an error.
    array, kind = np.asarray(array, array.dtype.newbyteorder("="), order="C"), "tensor"
    if array.dtype == np.complex128:
        array, kind = array[..., None].view(np.float64), "complex"
    if array.dtype != ml_dtypes.bfloat16 and (
        array.dtype.kind not in "biufc" or array.itemsize > 8
    ):
        raise TypeError(f"cannot save `{name}`: safetensors has no {array.dtype}. Use .astype().")
    while name in arrays or name == "__metadata__":  # as with {"a.b": x, "a": {"b": y}}
        name += "'"
    arrays[name] = array
    return {kind: name}


def _rebuilt(structure: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(structure, dict):
        return structure
    ((kind, content),) = structure.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "complex":
        return Tensor(tensors[content].numpy().view(np.complex128)[..., 0], copy=False)
    if kind == "dict":
        return {key: _rebuilt(value, tensors) for key, value in content}
    return {"list": list, "tuple": tuple}[kind](_rebuilt(item, tensors) for item in content)


def _write(arrays: dict[str, NDArray[Any]], metadata: dict[str, str], path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: its folder does not exist. Create it first.")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot save {path}: it is not a regular file. Give a file's name.")
    draft = path.with_name(f".{secrets.token_hex(8)}.safetensors.tmp")
    try:
        draft.touch()
        mode = draft.stat().st_mode  # as the umask has it: safetensors makes its files private
        safetensors.numpy.save_file(arrays, draft, metadata)
        with draft.open("rb+") as file:
            os.fsync(file.fileno())  # else a power cut could keep the new name and not the data
        draft.chmod(mode)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot save {path}, which was left as it was: {error}") from error
    finally:
        draft.unlink(missing_ok=True)


def _read(reader: Any, name: str, path: object) -> Tensor:
    stored = reader.get_slice(name).get_dtype()
    if stored.partition("_")[0] in ("F4", "F6", "F8"):
        raise ValueError(
            f"`{name}` in {path} is quantised to {stored}, which NumPy lacks. Use the model's "
            "float16, bfloat16 or float32 weights."
        )
    array = reader.get_tensor(name)
    return Tensor(array.astype(np.float32) if stored == "BF16" else array, copy=False)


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
    return "is truncated or damaged. Download or save it again."
