"""An AdamW step alone, on the parameters of three kinds of model."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from examples.benchmarks.harness import Case, Entry, Sample, Target

Shapes = tuple[tuple[int, ...], ...]


MODELS = {  # the shapes of each, and the steps in a round
    "MLP, 0.3M": (((512, 64), (512,), (512, 512), (512,), (10, 512), (10,)), 40),
    "LoRA, 0.15M in 24": (((8, 768), (768, 8)) * 12, 40),
    "Transformer, 14M": (
        ((2304, 768), (768, 768), (3072, 768), (768, 3072), (3072,), *[(768,)] * 7) * 2,
        2,
    ),
}


def _arrays(shapes: Shapes, seed: int) -> list[Any]:
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def _timed(step: Callable[[], Any], steps: int, first: Any) -> Callable[[], Sample]:
    start_value = first.detach().numpy().copy()

    def sample() -> Sample:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        elapsed = time.perf_counter() - start
        return Sample({"ms": 1e3 * elapsed / steps}, first.detach().numpy() - start_value)

    return sample


def agrad_steps(shapes: Shapes, steps: int, one_thread: bool) -> Callable[[], Sample]:
    import agrad as ag

    if one_thread:
        ag.configure(workers=1)
    params = [ag.tensor(x, requires_grad=True) for x in _arrays(shapes, 0)]
    for param, grad in zip(params, _arrays(shapes, 1), strict=True):
        param.grad = grad
    optimizer = ag.optim.AdamW(params)
    return _timed(lambda: optimizer.step(keep_grad=True), steps, params[0])


def torch_steps(shapes: Shapes, steps: int, one_thread: bool) -> Callable[[], Sample]:
    import torch

    if one_thread:
        torch.set_num_threads(1)
    params = [torch.tensor(x, requires_grad=True) for x in _arrays(shapes, 0)]
    for param, grad in zip(params, _arrays(shapes, 1), strict=True):
        param.grad = torch.tensor(grad)
    return _timed(torch.optim.AdamW(params).step, steps, params[0])


CASES = [
    Case(
        f"AdamW step, {name}, {'one thread' if one_thread else 'all threads'}",
        {
            "agrad": Entry(agrad_steps, (*model, one_thread)),
            "PyTorch": Entry(torch_steps, (*model, one_thread)),
        },
        (Target("ms", ("PyTorch",), 1.0),),
        rounds=9,
    )
    for name, model in MODELS.items()
    for one_thread in (True, False)
]
