"""Attention with several heads."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from agrad import Tensor
from agrad.nn import functional, init
from agrad.nn.functional.attention import attention_weights
from agrad.nn.functional.dropouts import check_probability
from agrad.nn.layers.base import Layer, parameter
from agrad.nn.layers.basic import Linear
from agrad.nn.parameter import Parameter
from agrad.primitives.operands import Array, Operand, operand


class MultiheadAttention(Layer):
    """Attention with `num_heads` heads. A call gives the output and the attention weights.

    Inputs are (time, batch, features), or (batch, time, features) with `batch_first`, or have no
    batch. Keys have `kdim` features and values `vdim`; both default to `embed_dim`.

    >>> x = np.ones((5, 2, 8))
    >>> output, weights = ag.nn.MultiheadAttention(8, num_heads=4)(x, x, x)
    >>> output.shape, weights.shape
    ((5, 2, 8), (2, 5, 5))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        kdim, vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self._check_positive(embed_dim=embed_dim, num_heads=num_heads, kdim=kdim, vdim=vdim)
        check_probability(dropout)
        if embed_dim % num_heads:
            raise ValueError(
                f"MultiheadAttention needs num_heads={num_heads} to divide embed_dim={embed_dim}."
            )
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim, vdim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first

        def zeros(*shape: int) -> Parameter:
            return parameter(np.zeros(shape), dtype)

        packed = kdim == vdim == embed_dim  # then the three projections are one parameter
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else init.xavier_uniform_(zeros(embed_dim, size))
            for size in (embed_dim, kdim, vdim)
        )
        self.in_proj_weight = (
            init.xavier_uniform_(zeros(3 * embed_dim, embed_dim)) if packed else None
        )
        self.in_proj_bias = zeros(3 * embed_dim) if bias else None
        self.bias_k, self.bias_v = (
            init.xavier_normal_(zeros(1, 1, embed_dim)) if add_bias_kv else None for _ in "kv"
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias=False, dtype=dtype)
        self.out_proj.bias = zeros(embed_dim) if bias else None

    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand | None = None,
        need_weights: bool = True,
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Attend from `query` to `key`. A query that may see no key takes in zeros.

        In both masks **True hides a key**, unlike in `functional.scaled_dot_product_attention`.
        Floats are added to the scores.

        Args:
            query: One step for each step of the output.
            key: As many steps as `value`.
            value: What is mixed.
            key_padding_mask: Of shape (batch, keys).
            need_weights: With False the weights are None, which takes less time and memory.
            attn_mask: Of shape (queries, keys) or (batch * num_heads, queries, keys).
            average_attn_weights: With False they are (batch, num_heads, queries, keys).
            is_causal: Query `i` sees only keys 0 to `i`. It needs no `attn_mask`.
        """
        inputs = [operand(x) for x in (query, key, value)]
        batched = inputs[0].ndim == 3
        shape = self._shape_of_scores(*inputs)
        mask, padding = self._mask(attn_mask, key_padding_mask, shape, batched)
        if not batched:
            inputs = [x[None] if self.batch_first else x[:, None] for x in inputs]
        if padding is not None and padding.dtype.kind == "b":  # it may hold anything, even NaN
            hidden = (padding if self.batch_first else padding.T)[..., None]
            inputs[1] = np.where(hidden, 0, inputs[1])
            inputs[2] = inputs[1] if value is key else np.where(hidden, 0, inputs[2])

        q, k, v = self._heads(inputs)
        if self.bias_k is not None or self.add_zero_attn:
            k, v, mask = self._with_extra_keys(k, v, mask, is_causal, shape)
            is_causal = False
        p, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = functional.dropout(attention_weights(q, k, mask, is_causal), p)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            mixed = functional.scaled_dot_product_attention(q, k, v, mask, p, is_causal)

        mixed = mixed.transpose((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        output = self.out_proj(mixed.reshape((*mixed.shape[:2], self.embed_dim)))
        if batched:
            return output, weights
        return output.squeeze(0 if self.batch_first else 1), None if weights is None else weights[0]

    def _shape_of_scores(self, query: Array, key: Array, value: Array) -> tuple[int, ...]:
        """(batch, heads, queries, keys), if the three inputs fit each other and this layer."""
        order = "batch, time" if self.batch_first else "time, batch"
        if query.ndim not in (2, 3) or query.shape[-1] != self.embed_dim:
            needed = f"({order}, {self.embed_dim}) or (time, {self.embed_dim})"
            raise self._wrong_shape("a query", needed, query)
        time = 1 if self.batch_first and query.ndim == 3 else 0
        keys = key.shape[time] if key.ndim == query.ndim else "time"
        for name, x, width in (("a key", key, self.kdim), ("a value", value, self.vdim)):
            sizes = (*query.shape[:time], keys, *query.shape[time + 1 : -1], width)
            if x.shape != sizes:
                hint = f"The query has shape {query.shape}, and batches are ({order}, features)."
                raise self._wrong_shape(name, f"({', '.join(map(str, sizes))})", x, hint)
        batch = query.shape[1 - time] if query.ndim == 3 else 1
        return batch, self.num_heads, query.shape[time], key.shape[time]

    def _mask(
        self, attn_mask: Any, key_padding_mask: Any, shape: tuple[int, ...], batched: bool
    ) -> tuple[Array, Array]:
        """Both masks as one that the functional takes, and the padding as (batch, keys)."""
        batch, heads, queries, keys = shape
        masks, padding = [], None
        if attn_mask is not None:
            shapes = [(queries, keys), (batch * heads, queries, keys)]
            mask = self._checked_mask("an attn_mask", attn_mask, shapes)
            masks.append(mask if mask.ndim == 2 else mask.reshape(shape))
        if key_padding_mask is not None:
            needed = (batch, keys) if batched else (keys,)
            padding = self._checked_mask("a key_padding_mask", key_padding_mask, [needed])
            padding = padding.reshape((batch, keys))
            masks.append(padding[:, None, None])
        return _combined(masks), padding

    def _checked_mask(self, name: str, given: Operand, shapes: Sequence[tuple[int, ...]]) -> Array:
        mask = operand(given)
        if mask.dtype.kind not in "bf":
            raise TypeError(
                f"MultiheadAttention needs {name} of booleans, True where a key is hidden, or of "
                f"floats, not {mask.dtype}. For ones at the keys to keep, pass `mask == 0`."
            )
        if mask.shape not in shapes:
            raise self._wrong_shape(name, " or ".join(map(str, shapes)), mask)
        return mask

    def _heads(self, inputs: list[Array]) -> list[Tensor]:
        """Query, key and value, projected, as (batch, heads, time, head_dim)."""
        weights: Any = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight)
        if self.in_proj_weight is not None:
            weights = _thirds(self.in_proj_weight)
        biases = [None] * 3 if self.in_proj_bias is None else _thirds(self.in_proj_bias)
        return [
            functional.linear(x, weight, bias)
            .reshape((*x.shape[:2], self.num_heads, self.head_dim))
            .transpose((0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3))
            for x, weight, bias in zip(inputs, weights, biases, strict=True)
        ]

    def _with_extra_keys(
        self, k: Array, v: Array, mask: Array, is_causal: bool, shape: tuple[int, ...]
    ) -> tuple[Array, Array, Array]:
        """Add the learnt key and the key of zeros, which every query sees."""
        one = (self.num_heads, 1, self.head_dim)

        def extended(x: Array, learnt: Array) -> Array:
            step = (len(x), *one)
            extra = [] if learnt is None else [np.broadcast_to(learnt.reshape(one), step)]
            extra += [np.zeros(step, x.dtype)] if self.add_zero_attn else []
            return np.concatenate([x, *extra], 2)

        k, v = extended(k, self.bias_k), extended(v, self.bias_v)
        masks = [] if mask is None else [~mask if mask.dtype.kind == "b" else mask]
        masks += [~np.tri(*shape[2:], dtype=np.bool_)] if is_causal else []
        added = (0, k.shape[2] - shape[3])
        return k, v, _combined([np.pad(x, [(0, 0)] * (x.ndim - 1) + [added]) for x in masks])


def _thirds(packed: Array) -> Any:
    return np.unstack(packed.reshape((3, -1, *packed.shape[1:])))


def _combined(masks: list[Array]) -> Array:
    """One mask in which True *shows* a key, or floats, from masks in which True hides one."""
    if not masks:
        return None
    hiding = [mask for mask in masks if mask.dtype.kind == "b"]
    adding = [mask for mask in masks if mask.dtype.kind == "f"]
    hidden: Array = functools.reduce(operator.or_, hiding) if hiding else None
    if not adding:
        return ~hidden
    added = functools.reduce(operator.add, adding)
    return added if hidden is None else np.where(hidden, -np.inf, added)
