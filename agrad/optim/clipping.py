"""Limiting the size of gradients."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from agrad import Tensor, take_grads
from agrad.forks import GRAPH_LOCK, fence


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns the old norm.

    It is atomic: a gradient that another thread commits is either part of this, or added after.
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
    with fence(), GRAPH_LOCK, np.errstate(all="ignore"):
        taken = zip(params, take_grads(params, clear=False), strict=True)
        grads = [(param, grad.numpy()) for param, grad in taken if grad is not None]
        total = _norm(np.array([_norm(grad, order) for _, grad in grads]), order)
        if error_if_nonfinite and not math.isfinite(total):
            raise RuntimeError(
                f"the gradients' norm is {total}, so they cannot be clipped. Drop them with "
                "zero_grad(), and find the source with ag.debug()."
            )
        factor = limit / (total + 1e-6)
        if not factor >= 1:
            for param, grad in grads:
                param.grad = Tensor(_widened(grad) * factor, grad.dtype, copy=False)
    return Tensor(total)


def _widened(array: Any) -> Any:
    """In float16, squares would overflow and a small factor would be zero."""
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def _norm(array: Any, order: float) -> float:
    flat = _widened(array).reshape(-1)
    norm = float(np.linalg.norm(flat, order)) if flat.size else 0.0
    if norm == math.inf and (top := float(np.abs(flat).max())) < math.inf:
        return top * float(np.linalg.norm(flat / top, order))  # only the powers overflowed
    return norm
