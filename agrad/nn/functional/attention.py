"""Attention as one node, which keeps the softmax's weights and no other matrix of their size."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from agrad import native
from agrad.graph import costs
from agrad.graph.value import plain
from agrad.nn.functional.dropouts import check_probability, draw_mask, dropped
from agrad.nn.functional.formulas import Stash, cast, real
from agrad.nn.functional.gating import gated_product, has_nan, pairings, without_unused
from agrad.nn.functional.softmaxes import normalized_exp, shifted, softmax_rule
from agrad.ops.linalg.matrix_product import product
from agrad.ops.linalg.tiles import product_cost
from agrad.primitives.batching import aligned, stacked
from agrad.primitives.op import Op, primitive
from agrad.primitives.operands import Array, Operand, operand
from agrad.primitives.publishing import implements


class _Settings(NamedTuple):
    scale: float
    causal: bool
    boost: float = 1.0  # of the weights that dropout keeps

    def thinned(self, weights: Array, keep: Array | None) -> Array:
        return weights if keep is None else dropped(weights, keep, self.boost)


def _hidden(bias: Array, shape: tuple[int, ...], causal: bool) -> Array:
    hidden = plain(bias) == -np.inf
    return hidden | ~np.tri(shape[-2], shape[-1], dtype=np.bool_) if causal else hidden


def _composed_weights(q: Array, k: Array, bias: Array, settings: _Settings) -> Array:
    scores = pairings(q * settings.scale, k)
    hidden = _hidden(bias, scores.shape, settings.causal)
    scores = np.where(hidden, -np.inf, scores + np.where(hidden, 0, bias))
    blind = (plain(scores) == -np.inf).all(-1, keepdims=True)
    return np.where(blind | hidden, 0, normalized_exp(np.where(blind, 0, scores), -1))


@np.errstate(invalid="ignore", over="ignore")
def _plain_weights(q: Any, k: Any, v: Any, bias: Any, settings: _Settings) -> tuple[Any, bool]:
    """The same in place, and whether any weight is NaN."""
    weights = product(q * settings.scale, k.mT)
    if bias.ndim or bias:
        weights += bias
    hidden = _hidden(bias, weights.shape, settings.causal)
    if hidden.any():
        np.copyto(weights, -np.inf, where=hidden)
    # A query that may see no key gets weights of zero, and not NaN.
    if fused := native.kernels("softmaxes", _cost(q, k, v), weights):
        fused.softmax_in_place(weights := np.ascontiguousarray(weights), 0)
    else:
        weights = shifted(weights, weights.max(-1, keepdims=True, initial=np.finfo(q.dtype).min))
        np.exp(weights, out=weights)
        weights *= 1 / np.maximum(weights.sum(-1, keepdims=True), 1)
    if spoiled := has_nan(weights[..., :1]):  # NaN takes a whole row
        np.copyto(weights, 0, where=hidden)
    return weights, spoiled


def _forward(
    q: Any, k: Any, v: Any, bias: Any, keep: Any, settings: _Settings
) -> tuple[Any, Stash]:
    weights, spoiled = _plain_weights(q, k, v, bias, settings)
    return gated_product(settings.thinned(weights, keep), v), Stash((weights, spoiled))


def _used_weights(
    g: Array, q: Array, k: Array, bias: Array, settings: _Settings, stash: Stash | None
) -> Array:
    """The weights, without the NaN of any query whose output has no gradient, such as padding."""
    weights, spoiled = stash.kept if stash else (_composed_weights(q, k, bias, settings), True)
    return without_unused(weights, g, -1) if spoiled else weights


def _scores_rule(
    g: Array,
    q: Array,
    k: Array,
    v: Array,
    bias: Array,
    keep: Array | None,
    settings: _Settings,
    stash: Stash | None,
) -> Array:
    def compute() -> Array:
        weights = _used_weights(g, q, k, bias, settings, stash)
        part = settings.thinned(pairings(g, v), keep)
        fused = native.kernels("softmaxes", _cost(q, k, v), part, weights)
        if fused and part.shape == weights.shape:
            fused.gradient_in_place(part := np.ascontiguousarray(part), weights)
            return without_unused(part, g, -1)
        if stash is not None and np.isfinite(means := np.vecdot(part, weights)).all():
            part -= means[..., None]
            part *= weights
            return part
        return without_unused(softmax_rule(part, weights, -1), g, -1)

    return compute() if stash is None else stash.once((g,), compute)


def _cost(q: Any, k: Any, v: Any) -> float:
    matrices = max(math.prod(q.shape[:-2]), math.prod(k.shape[:-2]))
    scores = q.shape[-2] * k.shape[-2]
    arithmetic = product_cost(scores * (q.shape[-1] + v.shape[-1]) / 2, q.dtype, 2 * matrices)
    return float(2 * matrices * scores * costs.ELEMENT + arithmetic)


def _batched(op: Op, size: int, q: Any, k: Any, v: Any, bias: Any, keep: Any, settings: Any) -> Any:
    ndim = max(q.ndim, k.ndim, v.ndim)
    return op(stacked(q, size, ndim), *[aligned(x, ndim) for x in (k, v, bias, keep)], settings)


_attention = primitive(
    "scaled_dot_product_attention",
    _forward,
    lambda g, q, k, v, bias, keep, settings, stash: (
        gated_product(_scores_rule(g, q, k, v, bias, keep, settings, stash), k) * settings.scale
    ),
    lambda g, q, k, v, bias, keep, settings, stash: (
        gated_product(_scores_rule(g, q, k, v, bias, keep, settings, stash).swapaxes(-1, -2), q)
        * settings.scale
    ),
    lambda g, q, k, bias, keep, settings, stash: gated_product(
        settings.thinned(_used_weights(g, q, k, bias, settings, stash), keep).swapaxes(-1, -2), g
    ),
    _scores_rule,
    cost=_cost,
    stash=True,
    batch=_batched,
    multiplies=True,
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
    enable_gqa: bool = False,
) -> Array:
    """`softmax(query @ key.mT * scale + mask) @ value`. A query that may see no key gives zeros.

    A hidden key or value has no effect on a query's output or gradient, even if it is NaN.

    Args:
        query: Of shape (..., queries, width). The leading axes of all three broadcast.
        key: Of shape (..., keys, width).
        value: Of shape (..., keys, any width).
        attn_mask: Booleans, True where a query may see a key, or floats to add to the scores.
        dropout_p: Dropout on the weights. It applies whenever it is above 0.
        is_causal: Query `i` sees keys 0 to `i`, also when there are more keys than queries.
        scale: By default, 1 / sqrt(width).
        enable_gqa: Grouped queries. Axis -3 holds the heads, and each head of the keys and the
            values serves a run of the query's heads.
    """
    check_probability(dropout_p)
    arrays, dtypes = zip(*[real(x, "attention") for x in (query, key, value)], strict=True)
    wide = np.result_type(*[x.dtype for x in arrays])
    q, k, v = [cast(x, wide) for x in arrays]
    if enable_gqa:
        k, v = _repeated_heads(k, q), _repeated_heads(v, q)
    shape = _scores_shape(q, k, v)
    bias = _bias(attn_mask, shape, wide)
    keep, boost = draw_mask(shape, dropout_p) if dropout_p else (None, 1.0)
    out = _attention(q, k, v, bias, keep, _Settings(_scale(q, scale), bool(is_causal), boost))
    return cast(out, np.result_type(*dtypes))


@implements()
def attention_weights(
    query: Operand,
    key: Operand,
    attn_mask: Operand | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Array:
    """The weights that `scaled_dot_product_attention` gives the values, before dropout."""
    (q, q_dtype), (k, k_dtype) = real(query, "attention"), real(key, "attention")
    bias = _bias(attn_mask, _scores_shape(q, k, k), np.result_type(q.dtype, k.dtype))
    weights = _composed_weights(q, k, bias, _Settings(_scale(q, scale), bool(is_causal)))
    return cast(weights, np.result_type(q_dtype, k_dtype))


def _scale(q: Array, scale: float | None) -> float:
    return 1 / math.sqrt(q.shape[-1] or 1) if scale is None else float(scale)


def _repeated_heads(x: Array, q: Array) -> Array:
    if min(x.ndim, q.ndim) < 3 or not x.shape[-3] or q.shape[-3] % x.shape[-3]:
        raise ValueError(
            "enable_gqa needs shapes (..., heads, length, width), where the heads of the keys and "
            f"the values divide those of the query, and not {x.shape} for a query of {q.shape}."
        )
    if x.shape[-3] in (1, q.shape[-3]):
        return x
    *leading, heads, length, width = x.shape
    runs = np.broadcast_to(
        x[..., None, :, :], (*leading, heads, q.shape[-3] // heads, length, width)
    )
    return runs.reshape((*leading, q.shape[-3], length, width))


def _scores_shape(q: Array, k: Array, v: Array) -> tuple[int, ...]:
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "attention needs shapes (..., queries, width), (..., keys, width) and (..., keys, any),"
            f" not {q.shape}, {k.shape} and {v.shape}."
        )
    if q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
        return (*q.shape[:-1], k.shape[-2])
    try:
        leading = np.broadcast_shapes(q.shape[:-2], k.shape[:-2])
        np.broadcast_shapes(leading, v.shape[:-2])
    except ValueError:
        raise ValueError(
            f"attention needs leading axes that broadcast, not {q.shape}, {k.shape} and {v.shape}. "
            "For keys and values with fewer heads than the query, pass enable_gqa=True."
        ) from None
    return (*leading, q.shape[-2], k.shape[-2])


def _bias(attn_mask: Operand | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if attn_mask is None:
        return np.zeros((), dtype)
    mask = operand(attn_mask)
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
