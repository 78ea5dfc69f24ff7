"""GPT-2 on agrad.nn, with LoRA adapters. Its tensors have the names of Hugging Face's files."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HFValidationError
from numpy.typing import NDArray

import agrad as ag
from agrad import nn
from agrad.nn import functional as F

Ids: TypeAlias = NDArray[np.integer]
Cache: TypeAlias = dict[nn.Module, tuple[ag.Tensor, ag.Tensor]]  # each layer's keys and values

# What a config.json must say, if it says anything, to describe the model below.
ASSUMED = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


@dataclass(frozen=True)
class Config:
    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 6
    n_head: int = 12
    layer_norm_epsilon: float = 1e-5


def blank(*shape: int) -> nn.Parameter:
    """A weight that is about to be loaded, and takes no memory until then."""
    return nn.Parameter(ag.tensor(np.zeros(shape, np.float32), copy=False))


class Table(nn.Module):
    def __init__(self, rows: int, width: int) -> None:
        self.weight = blank(rows, width)

    def forward(self, ids: Ids) -> ag.Tensor:
        return F.embedding(ids, self.weight)


class LoRA(nn.Module):
    """A low-rank change to a linear map. It starts at zero."""

    def __init__(self, inputs: int, outputs: int, rank: int, alpha: float, dropout: float) -> None:
        self.down = nn.Linear(inputs, rank, bias=False)
        self.up = nn.Parameter(np.zeros((outputs, rank), np.float32))
        self.scale, self.dropout = alpha / rank, dropout

    def forward(self, x: ag.Tensor) -> ag.Tensor:
        # eval() would switch dropout off for every task. Grad mode belongs to this one.
        x = F.dropout(x, self.dropout, self.training and ag.is_grad_enabled())
        return F.linear(self.down(x) * self.scale, self.up)


class Projection(nn.Module):
    """A linear layer whose weight is stored as (in, out)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.weight, self.bias = blank(inputs, outputs), blank(outputs)
        self.lora: LoRA | None = None

    def forward(self, x: ag.Tensor) -> ag.Tensor:
        out = F.linear(x, self.weight.T, self.bias)
        return out if self.lora is None else out + self.lora(x)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        self.heads = config.n_head
        self.c_attn = Projection(config.n_embd, 3 * config.n_embd)
        self.c_proj = Projection(config.n_embd, config.n_embd)

    def forward(self, x: ag.Tensor, cache: Cache | None) -> ag.Tensor:
        batch, length, _ = x.shape
        mixed = self.c_attn(x).reshape(batch, length, 3, self.heads, -1)
        q, k, v = (part.swapaxes(1, 2) for part in np.unstack(mixed, axis=2))
        if cache is not None:
            if self in cache:
                k, v = (np.concatenate(both, 2) for both in zip(cache[self], (k, v), strict=True))
            cache[self] = k, v
        past = k.shape[2] - length
        seen = np.tri(length, past + length, past, dtype=bool) if past else None
        out = F.scaled_dot_product_attention(q, k, v, seen, is_causal=not past)
        return self.c_proj(out.swapaxes(1, 2).reshape(x.shape))


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        self.c_fc = Projection(config.n_embd, 4 * config.n_embd)
        self.c_proj = Projection(4 * config.n_embd, config.n_embd)

    def forward(self, x: ag.Tensor) -> ag.Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.ln_1 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)
        self.mlp = MLP(config)

    def forward(self, x: ag.Tensor, cache: Cache | None) -> ag.Tensor:
        x = x + self.attn(self.ln_1(x), cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    """The model, without the dropout of its pretraining. Load weights before using it."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.wte = Table(config.vocab_size, config.n_embd)
        self.wpe = Table(config.n_positions, config.n_embd)
        self.h = nn.ModuleList(Block(config) for _ in range(config.n_layer))
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)

    def hidden(self, ids: Ids, cache: Cache | None = None) -> ag.Tensor:
        past = next(iter(cache.values()))[0].shape[2] if cache else 0
        x = self.wte(ids) + self.wpe(past + np.arange(ids.shape[1]))
        for block in self.h:
            x = block(x, cache)
        return self.ln_f(x)

    def forward(self, ids: Ids) -> ag.Tensor:
        """From tokens of shape (batch, length) to the logits of each one's successor."""
        return F.linear(self.hidden(ids), self.wte.weight)  # the output layer is the embedding

    def loss(self, ids: Ids) -> ag.Tensor:
        """The mean cross entropy of each token after the first, given those before it."""
        logits = self(ids[:, :-1])
        return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), ids[:, 1:].reshape(-1))

    @ag.no_grad
    def next_token(self, ids: list[int], cache: Cache) -> int:
        """The likeliest token to follow those in `cache` and then `ids`, which join the cache."""
        last = self.hidden(np.array([ids]), cache)[0, -1]
        return int(F.linear(last, self.wte.weight).numpy().argmax())

    def add_lora(self, rank: int = 8, alpha: float = 16.0, dropout: float = 0.0) -> nn.Module:
        """Freeze the model and adapt each block's `c_attn`. Returns the adapters alone."""
        self.requires_grad_(False)
        for block in self.h:
            block.attn.c_attn.lora = LoRA(*block.attn.c_attn.weight.shape, rank, alpha, dropout)
        return nn.ModuleList(block.attn.c_attn.lora for block in self.h)


def fetch(model: str, filename: str) -> Path:
    """A file of a model: `model` is a folder, or a name on the Hugging Face Hub."""
    folder = Path(model)
    if folder.is_dir():
        return folder / filename
    try:
        return Path(hf_hub_download(model, filename))
    except HFValidationError as error:
        raise ValueError(f"{model} is neither a folder nor a model's name on the Hub.") from error


def from_pretrained(model: str = "distilbert/distilgpt2") -> GPT2:
    settings = json.loads(fetch(model, "config.json").read_bytes())
    for name, assumed in ASSUMED.items():
        if settings.get(name, assumed) != assumed:
            raise ValueError(f"{model} has {name}={settings[name]!r}, but GPT-2 has {assumed!r}.")
    network = GPT2(
        Config(**{f.name: settings[f.name] for f in fields(Config) if f.name in settings})
    )
    network.load_state_dict(own_names(ag.load(fetch(model, "model.safetensors"))))
    return network


def own_names(state: Mapping[str, Any]) -> dict[str, Any]:
    """Drop a prefix that only some files have, their causal masks, and a copy of the embedding."""
    ours = {
        name.removeprefix("transformer."): tensor
        for name, tensor in state.items()
        if not name.endswith((".attn.bias", ".attn.masked_bias"))
    }
    if "lm_head.weight" in ours and np.array_equal(ours["lm_head.weight"], ours["wte.weight"]):
        del ours["lm_head.weight"]
    return ours
