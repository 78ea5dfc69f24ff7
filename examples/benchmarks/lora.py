"""One step of fine-tuning distilgpt2 with LoRA, in agrad and in Transformers on PyTorch.

Memory is the process's peak less what it held after its imports: the weights, and the step.
"""

import importlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examples.benchmarks.harness import Sample
from examples.benchmarks.measures import on_uvloop, peak_megabytes

MODEL, BLOCKS, WIDTH, RANK, SCALE = "distilbert/distilgpt2", 6, 768, 8, 2.0


def agrad_model(tokens: int) -> tuple[Callable[[], Any], Any, Any]:
    """The loss, the optimiser, and a parameter whose gradient is compared."""
    import agrad as ag
    from examples import gpt2

    ids, starts = inputs(tokens)
    model = gpt2.from_pretrained(MODEL)
    adapters: Any = model.add_lora(RANK, SCALE * RANK)
    with ag.no_grad():
        for adapter, (down, up) in zip(adapters, starts, strict=True):
            adapter.down.weight.assign(down)
            adapter.up.assign(up)
    optimizer = ag.optim.AdamW(adapters.parameters(), 1e-4)
    return lambda: model.loss(ids), optimizer, adapters[0].down.weight


def agrad_step(tokens: int) -> Callable[[], Sample]:
    importlib.import_module("examples.gpt2")
    before = peak_megabytes()
    loss, optimizer, watched = agrad_model(tokens)

    async def step() -> NDArray[Any]:
        await loss().backward()
        gradient = watched.grad.numpy()
        optimizer.step()
        return gradient

    return measured(step, before)


def torch_model(tokens: int) -> tuple[Callable[[], Any], Any, Any]:
    import torch
    from transformers import GPT2LMHeadModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    ids, starts = inputs(tokens)
    model = GPT2LMHeadModel.from_pretrained(MODEL).eval().requires_grad_(False)
    params, batch = [], torch.from_numpy(ids)
    for block, start in zip(model.transformer.h, starts, strict=True):
        down, up = (torch.tensor(array, requires_grad=True) for array in start)
        params += [down, up]
        block.attn.c_attn.register_forward_hook(
            lambda _, args, out, down=down, up=up: out + (args[0] @ down.T * SCALE) @ up.T
        )

    def loss() -> Any:
        logits = model(batch[:, :-1], use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[0, 1:])

    return loss, torch.optim.AdamW(params, 1e-4), params[0]


def torch_step(tokens: int) -> Callable[[], Sample]:
    importlib.import_module("transformers.models.gpt2.modeling_gpt2")
    before = peak_megabytes()
    loss, optimizer, watched = torch_model(tokens)

    async def step() -> NDArray[Any]:
        loss().backward()
        gradient = watched.grad.numpy()
        optimizer.step()
        optimizer.zero_grad()
        return gradient

    return measured(step, before)


def inputs(tokens: int) -> tuple[NDArray[Any], list[list[NDArray[Any]]]]:
    """The tokens, and each adapter's two matrices."""
    rng = np.random.default_rng(0)
    shapes = [(RANK, WIDTH), (3 * WIDTH, RANK)]
    starts = [[rng.standard_normal(s, np.float32) / 100 for s in shapes] for _ in range(BLOCKS)]
    return rng.integers(0, 50_000, (1, tokens + 1)), starts


def measured(step: Callable[[], Awaitable[NDArray[Any]]], before: float) -> Callable[[], Sample]:
    async def sample() -> Sample:
        start = time.perf_counter()
        gradient = await step()
        figures = {"ms": (time.perf_counter() - start) * 1e3, "MB": peak_megabytes() - before}
        return Sample(figures, gradient)

    return on_uvloop(sample)
