"""Limiting the size of gradients.

Other tasks run while the norm is computed, and a step of theirs must not apply a gradient that is
waiting to be clipped. So the gradients are set aside meanwhile, where no step takes them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

from agrad import Tensor, forks
from agrad.forks import GRAPH_LOCK
from agrad.graph import costs
from agrad.graph.interpreter import unrepeatable
from agrad.graph.kernels import run_kernel
from agrad.graph.leaf import Leaf
from agrad.graph.partial_sums import add_in_order
from agrad.graph.value import concrete
from agrad.modes import Block

_ROUNDS = 3  # how often clipping starts over for gradients that arrive meanwhile
_under_way: dict[object, list[Leaf]] = {}


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns the old norm.

    A gradient that another thread commits is either part of this, or added after. A step that
    another task takes meanwhile leaves these gradients for the next.
    With `error_if_nonfinite`, a norm of inf or NaN raises and leaves the gradients as they are.

    >>> w = ag.tensor([0.0, 0.0], requires_grad=True)
    >>> w.grad = [3.0, 4.0]
    >>> ag.optim.clip_grad_norm_([w], 1.0).item(), w.grad.numpy().round(3).tolist()
    (5.0, [0.6, 0.8])
    """
    limit, order = float(max_norm), float(norm_type)
    if not (limit >= 0 and order > 0):
        raise ValueError(
            f"max_norm must be at least 0 and norm_type above 0, not {max_norm} and {norm_type}."
        )
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    params = list({id(param): param for param in given}.values())
    if not params:
        raise ValueError(
            "there are no parameters to clip. Pass model.parameters(), and a new one each time: "
            "it is an iterator."
        )
    unrepeatable("clips gradients")
    leaves = [leaf for param in params if (leaf := param._accumulator()) is not None]
    return Tensor(_clip(leaves, limit, order, error_if_nonfinite))


def _clip(leaves: list[Leaf], limit: float, order: float, error_if_nonfinite: bool) -> float:
    owner, rounds = object(), 0
    cost = sum(2 * costs.NODE + leaf.size * costs.ELEMENT for leaf in leaves)
    try:
        _under_way[owner] = leaves
        while True:
            with GRAPH_LOCK:
                if all(leaf.empty and owner not in leaf.aside for leaf in leaves):
                    for leaf in leaves:  # any gradient is with another clip, and not of norm 0
                        leaf.end_asides()
                terms = [leaf.set_aside(owner) for leaf in leaves]
            arrays = [[concrete(term, "clips gradients") for term in some] for some in terms]
            rounds += 1
            last = rounds == _ROUNDS
            # The last round does not give way, so no other task on this loop can add a gradient
            # that the caller's next step would apply unclipped.
            with Block(runner=None) if last else nullcontext():
                total, clipped = run_kernel("clip_grad_norm_", cost, _clipped, arrays, limit, order)
            if error_if_nonfinite and not math.isfinite(total):
                raise RuntimeError(
                    f"the gradients' norm is {total}, so they cannot be clipped. Drop them with "
                    "zero_grad(), and find the source with ag.debug()."
                )
            with GRAPH_LOCK:
                if last or all(
                    leaf.empty and (owner in leaf.aside) == bool(some)
                    for leaf, some in zip(leaves, terms, strict=True)
                ):
                    for leaf, grad in zip(leaves, clipped, strict=True):
                        leaf.put_back(owner, grad)
                    return total
    finally:
        _put_back(owner)


def _put_back(owner: object) -> None:
    with GRAPH_LOCK:
        for leaf in _under_way.pop(owner, ()):
            leaf.put_back(owner)


def _put_back_all() -> None:
    """A forked child has none of the tasks that were clipping."""
    for owner in list(_under_way):
        _put_back(owner)


forks.in_child(_put_back_all)


@np.errstate(all="ignore")
def _clipped(terms: list[list[Any]], limit: float, order: float) -> tuple[float, list[Any]]:
    """The joint norm, and each gradient scaled, or None for one that stays as it is."""
    grads = [np.asarray(add_in_order(some)) if some else None for some in terms]
    total = _norm(np.array([_norm(grad, order) for grad in grads if grad is not None]), order)
    factor = limit / (total + 1e-6)
    if factor >= 1:
        return total, [None] * len(grads)
    return total, [
        None if grad is None else np.asarray(_widened(grad) * factor, grad.dtype) for grad in grads
    ]


def _widened(array: Any) -> Any:
    """In float16, squares would overflow and a small factor would be zero."""
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def _norm(array: Any, order: float) -> float:
    flat = _widened(array).reshape(-1)
    norm = float(np.linalg.norm(flat, order)) if flat.size else 0.0
    if norm == math.inf and (top := float(np.abs(flat).max())) < math.inf:
        return top * float(np.linalg.norm(flat / top, order))  # only the powers overflowed
    return norm
