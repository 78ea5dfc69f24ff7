"""Replacing a file with a whole and readable one, or not at all."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import threading
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from agrad import forks
from agrad.serialization.structure import (
    FORMAT,
    FORMAT_KEY,
    ORDER_KEY,
    STRUCTURE_KEY,
    Arrays,
    stored,
)

_replacing = threading.Lock()
_latest: dict[Path, tuple[int, int]] = {}  # the order of the save that each file now holds


def write(structure: Any, arrays: Arrays, name: str, order: tuple[int, int]) -> None:
    """Write a draft beside the file and rename it, unless a later save has got there first."""
    path, metadata = _checked_path(name), _metadata(structure, arrays)
    draft = path.with_name(f".{secrets.token_hex(8)}.safetensors.tmp")
    try:
        draft.touch()
        mode = draft.stat().st_mode  # as the umask has it: safetensors makes its files private
        safetensors.numpy.save_file({key: stored(x) for key, x in arrays.items()}, draft, metadata)
        with safetensors.safe_open(draft, "numpy", backend="pread"):
            pass  # reading has limits of its own, such as on the size of the header
        with draft.open("rb+") as file:
            os.fsync(file.fileno())  # else a power cut could keep the new name and not the data
        draft.chmod(mode)
        if path.exists():
            shutil.copymode(path, draft)
        with _replacing:
            if order > _latest.get(path, (-1, -1)):
                draft.replace(path)
                _latest[path] = order
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot save {path}, which was left as it was: {error}") from error
    finally:
        draft.unlink(missing_ok=True)


def _checked_path(name: str) -> Path:
    if os.path.basename(name) in ("", ".", ".."):
        example = os.path.join(name, "model.safetensors")
        raise IsADirectoryError(
            f"cannot save {name!r}: that names a folder. Give a file's name, such as {example!r}."
        )
    path = Path(name).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: its folder does not exist. Create it first.")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot save {path}: it is not a regular file. Give a file's name.")
    return path


def _metadata(structure: Any, arrays: Arrays) -> dict[str, str]:
    metadata = {"format": "pt", FORMAT_KEY: FORMAT}  # Transformers looks for the first
    if structure != {"dict": [[name, {"tensor": name}] for name in arrays]}:
        metadata[STRUCTURE_KEY] = json.dumps(structure)
    elif len(arrays) > 1:  # safetensors sorts them
        metadata[ORDER_KEY] = json.dumps(list(arrays))
    return metadata


def _forget_lock() -> None:
    global _replacing
    _replacing = threading.Lock()


forks.in_child(_forget_lock)
