"""`save` and `load`: state in safetensors files, which hold no code and which PyTorch can read.

`import agrad` loads this, so the modules that touch the disk are imported when first needed.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from agrad.autograd.threads import request_order
from agrad.graph import costs
from agrad.graph.interpreter import unrepeatable
from agrad.graph.kernels import load_module, run_io, uncancelled
from agrad.serialization.structure import flattened

_FILE = costs.LONG  # the logical time that opening or flushing a file takes
_BYTE = 0.5 * costs.ELEMENT  # and reading or writing one byte of it


def save(state: Mapping[Any, Any], path: str | os.PathLike[str]) -> None:
    """Write a state dict to a safetensors file. A crash leaves the old file whole.

    It blocks: on a loop, use `await ag.compute(ag.save, model.state_dict(), path)`. A save that
    has begun is finished even if it is cancelled, but never replaces one that began later.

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
    unrepeatable("saves a file")
    order, name = request_order(), _expanded(path)
    structure, arrays = flattened(state)
    cost = _FILE + _BYTE * sum(array.nbytes for array in arrays.values())
    with uncancelled():
        writing = load_module("agrad.serialization.writing")
        run_io("save", cost, writing.write, structure, arrays, name, order)


def load(path: str | os.PathLike[str]) -> dict[Any, Any]:
    """Read a safetensors file, from `save`, PyTorch or Hugging Face.

    Arrays come back as tensors that require no grad. bfloat16 becomes float32, which is exact.

    Args:
        path: A file; or the `.index.json` of a sharded checkpoint; or a folder with one of those.
    """
    unrepeatable("loads a file")
    name = _expanded(path)
    shards = load_module("agrad.serialization.shards")
    found = run_io("load", _FILE, shards.find, name)
    return run_io("load", _FILE + _BYTE * found.size, found.read)  # type: ignore[no-any-return]


def _expanded(path: str | os.PathLike[str]) -> str:
    """A string, since a `Path` would lose the slash that marks a folder."""
    return os.path.expanduser(os.fsdecode(path))
