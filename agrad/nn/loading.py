"""Giving a module's tensors new values, all at once or not at all."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from agrad import Tensor, no_grad
from agrad.forks import GRAPH_LOCK
from agrad.graph.interpreter import unrepeatable
from agrad.nn.parameter import is_fixed
from agrad.tensors.installing import install
from agrad.tensors.roots import make_root

if TYPE_CHECKING:
    from agrad.nn.module import Module


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load(module: Module, state_dict: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """See `Module.load_state_dict`."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"load_state_dict() takes a dict of tensors, not {type(state_dict).__name__}. For "
            "a file, pass ag.load(path)."
        )
    tensors, problems = module._tensors(), []
    found: dict[int, tuple[str, Tensor]] = {}
    for name in filter(state_dict.__contains__, tensors):
        try:
            value = _fitted(state_dict[name], tensors[name])
        except (TypeError, ValueError) as error:
            problems.append(f"`{name}`: {error}")
            continue
        twin, known = found.setdefault(id(tensors[name]), (name, value))
        if twin != name and not np.array_equal(known.numpy(), value.numpy(), equal_nan=True):
            problems.append(f"`{twin}` and `{name}` are one tensor here, but differ there.")
    optional = {id(vars(x).get(name)) for _, x in module._subtree() for name in x._optional_buffers}
    covered = found.keys() | optional
    keys = IncompatibleKeys(
        [name for name, x in tensors.items() if name not in state_dict and id(x) not in covered],
        [name for name in state_dict if name not in tensors],
    )
    if strict and any(keys):
        for kind, names in zip(("Missing", "Unexpected"), keys, strict=True):
            if names:
                more = f" and {len(names) - 8} more" if len(names) > 8 else ""
                problems.append(f"{kind} keys: {', '.join(map(str, names[:8]))}{more}.")
        problems.append(_advice(state_dict, tensors))
    if any(is_fixed(tensors[name]) for name, _ in found.values()):
        problems.append("A snapshot never changes. Load into the module that it was taken from.")
    if problems:
        title = f"this state does not fit {type(module).__name__}, which was left as it was."
        raise RuntimeError("\n  ".join([title, *problems]))
    pairs = [(tensors[name], value) for name, value in found.values()]
    with GRAPH_LOCK, no_grad():
        try:
            _assign_all(pairs)
        except KeyboardInterrupt:  # it may come between any two lines: finish first
            _assign_all(pairs)
            raise
    return keys


def _assign_all(pairs: list[tuple[Tensor, Tensor]]) -> None:
    for tensor, value in pairs:
        if (leaf := tensor._accumulator()) is not None:
            leaf.drop_pending_writes()  # a step under way was meant for the old weights
        # A buffer that was a view becomes a tensor of its own, so no write can be refused.
        make_root(tensor).assign(value, copy=False)


def convert(module: Module, dtype: DTypeLike) -> None:
    """See `Module.astype`."""
    target = np.dtype(dtype)
    if target.kind != "f":
        raise TypeError(f"a module's astype() takes a float dtype, such as float32, not {target}.")
    unrepeatable("changes a module's dtype")
    members = {id(x): x for x in (*module._tensors().values(), *module.buffers())}.values()
    tensors = [x for x in members if x.dtype.kind == "f" and x.dtype != target]
    if any(map(is_fixed, tensors)):
        raise ValueError("a snapshot never changes. Convert the module that it was taken from.")
    while True:  # the casts run outside the lock, and again if a step came in between
        before = [x._array for x in tensors]
        after = [array.astype(target) for array in before]
        with GRAPH_LOCK:
            if all(x._array is array for x, array in zip(tensors, before, strict=True)):
                for tensor, array in zip(tensors, after, strict=True):
                    _install_as(tensor, array)
                return


def _install_as(tensor: Tensor, array: Any) -> None:
    """Write an array of another dtype. The leaf stays, and with it hooks and open graphs."""
    if (leaf := tensor._accumulator()) is not None:
        grad = leaf.read()
        leaf.dtype, leaf.value = array.dtype, array
        leaf.replace(None if grad is None else grad.astype(array.dtype))
    install(make_root(tensor), array, tensor._node if tensor.is_leaf else None)


def _advice(given: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    """What to do about keys that differ. If none matches, strict=False would hide the mistake."""
    if given.keys() & tensors.keys():
        return "Rename the keys, or pass strict=False to load those that match."
    for name, part in given.items():
        if isinstance(part, Mapping) and part.keys() & tensors.keys():
            return f"The weights are one level down: pass state[{name!r}]."
    return "No key matches. Rename them, or load the state of this kind of model."


@no_grad
def _fitted(given: Any, target: Tensor) -> Tensor:
    value = Tensor(given)
    if value.shape != target.shape:
        hint = " Is it stored transposed?" if value.shape[::-1] == target.shape else ""
        raise ValueError(f"it has shape {value.shape}, where {target.shape} is needed.{hint}")
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise TypeError(f"it has dtype {value.dtype}, which does not fit in {target.dtype}.")
    return Tensor(value, target.dtype)
