"""Attention as one node, which keeps the softmax's weights and no other matrix of their size."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from agrad.graph import costs
from agrad.graph.value import plain
from agrad.nn.functional.dropouts import check_probability, draw_mask
from agrad.nn.functional.kernels import cast, real
from agrad.nn.functional.normalizing import normalized_exp, softmax_rule
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements


class _Settings(NamedTuple):
    scale: float
    causal: bool
    keep: Any  # the dropout mask, or None
    boost: float

    def dropped(self, weights: Array) -> Array:
        return weights if self.keep is None else weights * self.keep * self.boost


class _Stash:
    def __init__(self, weights: Any) -> None:
        self.weights = weights
        # The last `g`, and the scores' gradient for it, which up to three rules need. Calls that
        # share the graph may replace each other's, so it is read once and checked.
        self.shared: tuple[Any, Any] = (None, None)


def _scores(q: Array, k: Array, bias: Array, settings: _Settings) -> Array:
    scores = (q * settings.scale) @ k.swapaxes(-1, -2)
    if not isinstance(scores, np.ndarray) or not isinstance(bias, np.ndarray):
        scores = scores + bias
    elif bias.ndim or bias:
        scores += bias
    if settings.causal:
        seen = np.tri(scores.shape[-2], scores.shape[-1], dtype=np.bool_)
        if not isinstance(scores, np.ndarray):
            return np.where(seen, scores, -np.inf)
        np.copyto(scores, -np.inf, where=~seen)
    return scores


def _forward(q: Any, k: Any, v: Any, bias: Any, settings: _Settings) -> tuple[Any, _Stash]:
    weights = _scores(q, k, bias, settings)
    # A query that may see no key gets weights of zero, and not NaN.
    weights -= weights.max(-1, keepdims=True, initial=np.finfo(weights.dtype).min)
    np.exp(weights, out=weights)
    weights *= 1 / np.maximum(weights.sum(-1, keepdims=True), 1)
    return settings.dropped(weights) @ v, _Stash(weights)


def _weights(q: Array, k: Array, bias: Array, settings: _Settings, stash: _Stash | None) -> Array:
    if stash is not None:
        return stash.weights
    scores = _scores(q, k, bias, settings)
    blind = np.isneginf(plain(scores)).all(-1, keepdims=True)
    return normalized_exp(np.where(blind, 0, scores), -1) * ~blind


def _scores_rule(
    g: Array, q: Array, k: Array, v: Array, bias: Array, settings: _Settings, stash: _Stash | None
) -> Array:
    if stash is not None and (shared := stash.shared)[0] is g:
        return shared[1]
    part = settings.dropped(g @ v.swapaxes(-1, -2))
    if stash is None:
        return softmax_rule(part, _weights(q, k, bias, settings, None), -1)
    part -= np.vecdot(part, stash.weights)[..., None]
    part *= stash.weights
    stash.shared = (g, part)
    return part


_attention = primitive(
    "scaled_dot_product_attention",
    _forward,
    lambda g, q, k, v, bias, settings, stash: (
        (_scores_rule(g, q, k, v, bias, settings, stash) @ k) * settings.scale
    ),
    lambda g, q, k, v, bias, settings, stash: (
        (_scores_rule(g, q, k, v, bias, settings, stash).swapaxes(-1, -2) @ q) * settings.scale
    ),
    lambda g, q, k, bias, settings, stash: (
        settings.dropped(_weights(q, k, bias, settings, stash)).swapaxes(-1, -2) @ g
    ),
    _scores_rule,
    cost=lambda q, stash: stash.weights.size * (costs.ELEMENT + 4 * q.shape[-1] * costs.FLOP),
    stash=True,
)


@implements()
def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Array:
    """`softmax(query @ key.mT * scale + mask) @ value`. A query that may see no key gives zeros.

    Args:
        query: Of shape (..., queries, width). The leading axes of all three broadcast.
        key: Of shape (..., keys, width).
        value: Of shape (..., keys, any width).
        attn_mask: Booleans, True where a query may see a key, or floats to add to the scores.
        dropout_p: Dropout on the weights. It applies whenever it is above 0.
        is_causal: Query `i` sees keys 0 to `i`, also when there are more keys than queries.
        scale: By default, 1 / sqrt(width).
    """
    check_probability(dropout_p)
    arrays, dtypes = zip(*[real(x, "attention") for x in (query, key, value)], strict=True)
    wide = np.result_type(*[x.dtype for x in arrays])
    q, k, v = [cast(x, wide) for x in arrays]
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "attention needs shapes (..., queries, width), (..., keys, width) and (..., keys, any),"
            f" not {q.shape}, {k.shape} and {v.shape}."
        )
    shape = (*np.broadcast_shapes(q.shape[:-2], k.shape[:-2]), q.shape[-2], k.shape[-2])
    bias = np.zeros((), wide) if attn_mask is None else _bias(operand(attn_mask), shape, wide)
    keep, boost = draw_mask(shape, dropout_p) if dropout_p else (None, 1.0)
    factor = 1 / math.sqrt(q.shape[-1]) if scale is None else float(scale)
    out = _attention(q, k, v, bias, _Settings(factor, is_causal, keep, boost))
    return cast(out, np.result_type(*dtypes))


def _bias(mask: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if mask.dtype.kind not in "bf":
        raise TypeError(
            f"attn_mask must be booleans, or floats to add to the scores, not {mask.dtype}. For "
            "ones and zeros, pass mask.astype(bool)."
        )
    lengths = zip(mask.shape[::-1], shape[::-1], strict=False)
    if mask.ndim > len(shape) or any(ours not in (1, theirs) for ours, theirs in lengths):
        raise ValueError(f"attn_mask has shape {mask.shape}, which does not broadcast to {shape}.")
    if mask.dtype.kind == "b":
        return np.where(plain(mask), dtype.type(0), dtype.type(-np.inf))
    with np.errstate(over="ignore"):  # float64's lowest number means -inf in float32 as well
        return cast(mask, dtype)
