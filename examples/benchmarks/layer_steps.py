"""Forward and backward through one layer or model, in agrad, in PyTorch, and as bare products.

Both libraries run as a plain script would, with the same weights, input and incoming gradient.
Memory is the process's peak less what it held after its imports: the weights, and the step.
"""

import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from examples.benchmarks.harness import Sample
from examples.benchmarks.measures import peak_megabytes

RESNET = "ResNet18"
_SAMPLE_SECONDS = 0.1


class Work(NamedTuple):
    """`layer` names a class that both libraries have, or is `RESNET`."""

    title: str
    layer: str
    args: tuple[Any, ...]
    shape: tuple[int, ...]  # of the input
    # Each matrix product of the step, as (how many in a stack, rows, inner length, columns).
    products: tuple[tuple[int, int, int, int], ...] = ()
    numba: bool = True  # False measures an install without `agrad[fast]`


def agrad_step(work: Work, one_thread: bool) -> Callable[[], Sample]:
    import agrad as ag
    from examples.resnet import ResNet18

    if not work.numba:
        sys.modules["numba"] = None  # type: ignore[assignment]
    if one_thread:
        threadpool_limits(1)
        ag.configure(workers=0)
    ag.warm_up()
    before = peak_megabytes()
    model = (ResNet18 if work.layer == RESNET else getattr(ag.nn, work.layer))(*work.args)
    return _measured(work, model, ag, ag.Tensor.backward_sync, before)


def torch_step(work: Work, one_thread: bool) -> Callable[[], Sample]:
    import torch

    if one_thread:
        torch.set_num_threads(1)
    torch.ones(1, requires_grad=True).backward(torch.ones(1))  # it imports more on first use
    before = peak_megabytes()
    model = (_torch_resnet if work.layer == RESNET else getattr(torch.nn, work.layer))(*work.args)
    return _measured(work, model, torch, torch.Tensor.backward, before)


def bare_products(work: Work, one_thread: bool) -> Callable[[], Sample]:
    """The floor for anything built on NumPy's BLAS, with operands and results that exist."""
    if one_thread:
        threadpool_limits(1)
    arrays = {
        (count, m, k, n): [np.ones((count, *shape), "f4") for shape in [(m, k), (k, n), (m, n)]]
        for count, m, k, n in set(work.products)
    }

    def step() -> None:
        for product in work.products:
            np.matmul(*arrays[product])

    return lambda: Sample({"ms": _milliseconds(step)})


def _measured(
    work: Work, model: Any, library: Any, backward: Callable[[Any, Any], None], before: float
) -> Callable[[], Sample]:
    rng, named = np.random.default_rng(0), dict(model.named_parameters())
    with library.no_grad():
        for _, weight in sorted(named.items()):
            weight[...] = library.tensor(_first_values(rng, tuple(weight.shape)))
    x = library.tensor(rng.standard_normal(work.shape, "f4"), requires_grad=work.layer != RESNET)
    incoming: list[Any] = []

    def step() -> None:
        for leaf in (x, *named.values()):
            leaf.grad = None
        out = model(x)
        out = out[0] if isinstance(out, tuple) else out
        if not incoming:
            incoming.append(library.tensor(rng.standard_normal(out.shape, "f4")))
        backward(out, incoming[0])

    def sample() -> Sample:
        figures = {"ms": _milliseconds(step), "MB": peak_megabytes() - before}
        # Rounding flips a few of a deep network's ReLUs, which shows in its early gradients.
        checked = named["fc.weight"] if work.layer == RESNET else x
        return Sample(figures, checked.grad.numpy().ravel()[:10_000].copy())

    return sample


def _first_values(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    values = rng.standard_normal(shape, "f4")
    values /= np.sqrt(values[0].size) if len(shape) > 1 else 2
    return values


def _milliseconds(step: Callable[[], None]) -> float:
    """The median step, which leaves out a first one that has to wake the library's threads."""
    times: list[float] = []
    while sum(times) < _SAMPLE_SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return float(np.median(times)) * 1e3


def _torch_resnet() -> Any:
    """As torchvision builds it, with its names and its ReLUs and sums in place."""
    from torch import nn

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
            super().__init__()
            self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
            self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
            self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
            self.downsample = nn.Sequential()
            if stride > 1:
                self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
                self.downsample.append(nn.BatchNorm2d(outputs))

        def forward(self, x: Any) -> Any:
            y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
            y += self.downsample(x)
            return y.relu_()

    parts = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(inplace=True),
        "maxpool": nn.MaxPool2d(3, 2, 1),
        "layer1": nn.Sequential(Block(64, 64), Block(64, 64)),
        **{
            f"layer{number}": nn.Sequential(Block(width // 2, width, 2), Block(width, width))
            for number, width in [(2, 128), (3, 256), (4, 512)]
        },
        "avgpool": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(512, 1000),
    }
    model = nn.Sequential()
    for name, part in parts.items():
        model.add_module(name, part)
    return model
