"""Finding the files behind a path: one file, or the shards that a Hugging Face index lists."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from agrad.serialization import reading

_INDEX = ".index.json"
_SHARD = re.compile(r"-\d+-of-\d+\.safetensors$")


class Found(NamedTuple):
    """A checkpoint whose files are all there."""

    size: int  # bytes
    read: Callable[[], dict[Any, Any]]


def find(name: str) -> Found:
    """The checkpoint that a file, an index or a folder stands for."""
    if os.path.isdir(name):
        name = str(_only_checkpoint(Path(name)))
    if not _is_index(name):
        return Found(os.path.getsize(name), partial(reading.read, name))
    index = Path(name)  # not resolved: in Hugging Face's cache it is a link out of its folder
    homes = _weight_map(index)
    shards = list(dict.fromkeys(homes.values()))
    if missing := [shard for shard in shards if not (index.parent / shard).is_file()]:
        raise FileNotFoundError(
            f"{index} lists {len(shards)} shards, and its folder lacks {', '.join(missing)}. "
            "Download the whole checkpoint into that folder."
        )
    size = sum((index.parent / shard).stat().st_size for shard in shards)
    return Found(size, partial(_read_shards, index, homes))


def _only_checkpoint(folder: Path) -> Path:
    # Hidden files include the `._name` twins that macOS leaves in archives.
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    files = [name for name in names if name.endswith(".safetensors")]
    indexes = [name for name in names if name.endswith(".safetensors" + _INDEX)]
    shards = [name for name in files if _SHARD.search(name)]
    if shards and not indexes:
        raise FileNotFoundError(
            f"{folder} has shards, such as {shards[0]}, but no *.safetensors{_INDEX} that lists "
            "them. Download that too."
        )
    listed = {shard for name in indexes for shard in _weight_map(folder / name).values()}
    found = indexes + [name for name in files if name not in listed and name not in shards]
    if not found:
        raise FileNotFoundError(
            f"{folder} is a folder with no .safetensors file in it. Give the file's own path. "
            "PyTorch's .bin and .pt files must be converted first."
        )
    if len(found) > 1:
        raise ValueError(f"{folder} holds several checkpoints: {', '.join(found)}. Name one.")
    return folder / found[0]


def _is_index(name: str) -> bool:
    if not name.lower().endswith(".json"):
        return False
    with open(name, "rb") as file:  # `save` takes any name, and its files begin with a length
        return file.read(8)[4:] != bytes(4)


def _weight_map(index: Path) -> dict[str, str]:
    """The shard of each tensor."""
    try:
        homes = dict(json.loads(index.read_bytes())["weight_map"])
        paths = [PurePath(shard) for shard in homes.values()]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f'{index} is not the index of a sharded checkpoint, which is JSON with a "weight_map" '
            f"({error!r}). Give the *.safetensors{_INDEX} file, or download it again."
        ) from error
    if not homes:
        raise ValueError(f'{index} has an empty "weight_map". Download or save it again.')
    for path in paths:
        if path.anchor or ".." in path.parts:
            raise ValueError(
                f"{index} lists {path}, which is outside its folder. Move the shards into that "
                "folder, and list them by name."
            )
    return homes


def _read_shards(index: Path, homes: dict[str, str]) -> dict[Any, Any]:
    names = dict.fromkeys(homes.values())
    shards = {shard: reading.read(str(index.parent / shard)) for shard in names}
    for name, shard in homes.items():
        if name not in shards[shard]:
            raise ValueError(
                f"{index} puts `{name}` in {shard}, which lacks it. They may come from different "
                "versions of the checkpoint: download it again."
            )
    state = {name: shards[shard][name] for name, shard in homes.items()}
    unlisted: dict[Any, str] = {}
    for shard, entries in shards.items():
        for name in entries:
            if name not in homes and unlisted.setdefault(name, shard) != shard:
                raise ValueError(
                    f"`{name}` is in both {unlisted[name]} and {shard}, and {index} does not say "
                    'which to use. Add it to the "weight_map".'
                )
    return state | {name: shards[shard][name] for name, shard in unlisted.items()}
