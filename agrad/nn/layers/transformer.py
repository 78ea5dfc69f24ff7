"""The Transformer's encoder layer."""

from __future__ import annotations

from collections.abc import Callable

from numpy.typing import DTypeLike

from agrad import Tensor
from agrad.nn import functional
from agrad.nn.layers.attention import MultiheadAttention
from agrad.nn.layers.base import Layer
from agrad.nn.layers.basic import Dropout, Linear
from agrad.nn.layers.normalization import LayerNorm
from agrad.primitives.operands import Operand, operand


class TransformerEncoderLayer(Layer):
    """Self-attention and then a two-layer network, each with a residual and a layer norm.

    `activation` is "relu", "gelu" or a function. With `norm_first`, each norm comes before its
    part and not after the residual. Inputs and masks are those of `MultiheadAttention`.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise ValueError(
                "TransformerEncoderLayer needs activation to be 'relu', 'gelu' or a function, not "
                f"{activation!r}."
            )
        self._check_positive(d_model=d_model, nhead=nhead)
        if d_model % nhead:
            raise ValueError(
                f"TransformerEncoderLayer needs nhead={nhead} to divide d_model={d_model}."
            )
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm_first = norm_first
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.activation: Callable[[Tensor], Tensor] = (
            getattr(functional, activation) if isinstance(activation, str) else activation
        )

    def forward(
        self,
        src: Operand,
        src_mask: Operand | None = None,
        src_key_padding_mask: Operand | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            output, _ = self.self_attn(
                x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal
            )
            return self.dropout1(output)

        def feed_forward(x: Tensor) -> Tensor:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x: Tensor = operand(src)
        if x.ndim not in (2, 3) or x.shape[-1] != self.self_attn.embed_dim:
            order = "batch, time" if self.self_attn.batch_first else "time, batch"
            raise self._wrong_shape("an input", f"({order}, {self.self_attn.embed_dim})", x)
        if self.norm_first:
            x = x + attend(self.norm1(x))
            return x + feed_forward(self.norm2(x))
        x = self.norm1(x + attend(x))
        return self.norm2(x + feed_forward(x))
