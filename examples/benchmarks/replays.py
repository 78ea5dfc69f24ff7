"""`ag.func.jit` beside PyTorch, `torch.func` and `jax.jit`, with the time of the first calls."""

import functools
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examples.benchmarks.harness import Case, Entry, Sample, Target
from examples.benchmarks.measures import on_uvloop, speed
from examples.benchmarks.models import Chain, Model, Network, Solver
from examples.benchmarks.peers import Agrad, Peer, Products, Torch
from examples.benchmarks.transforms import library

TORCH, PLAIN = "PyTorch", "without jit"


@functools.cache  # tasks share one function, as they would in a service
def _jitted(model: Model, transform: str | None = None) -> Any:
    from agrad import func

    loss = functools.partial(model.loss, np)
    return func.jit(getattr(func, transform)(loss) if transform else loss)


class Jitted(Agrad):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._loss = _jitted(model)

    def forward(self) -> Any:
        return self._loss(self.params, self.data)


class JittedGradient(Agrad):
    """The whole gradient is one replay, and no backward call is made."""

    def __init__(self, model: Model) -> None:
        from agrad import compute

        super().__init__(model)
        self.params = [param.detach() for param in self.params]
        self._compute, self._grad = compute, _jitted(model, "grad")
        self._grads: Any = None

    async def step(self) -> None:
        self._grads = await self._compute(self._grad, self.params, self.data)

    def gradient(self) -> NDArray[Any]:
        return np.concatenate([grad.numpy().ravel()[:1000] for grad in self._grads])


class JittedGradientOnLoop(JittedGradient):
    """Called where it is, as the peers' gradients are. So short a replay holds the loop little."""

    async def step(self) -> None:
        self._grads = self._grad(self.params, self.data)


class TorchFunc(Peer):
    name = "torch"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        lib = library(self.name)
        self.params, self.data = ([*map(lib.array, arrays)] for arrays in model.arrays())
        self._grad = self._compiled(self.name, model)
        self._grads: Any = None

    @staticmethod
    @functools.cache  # tasks share one compilation
    def _compiled(name: str, model: Model) -> Any:
        lib = library(name)
        return lib.compiled(lib.func.grad(functools.partial(model.loss, lib.xp)))

    async def step(self) -> None:
        self._grads = self._grad(self.params, self.data)

    def gradient(self) -> NDArray[Any]:
        return np.concatenate([np.asarray(grad).ravel()[:1000] for grad in self._grads])


class Jax(TorchFunc):
    name = "jax"


def with_first(kind: type[Peer], model: Model, steps: int, tasks: int) -> Callable[[], Sample]:
    """`speed`, and the time of the very first step, in which JAX compiles."""
    first, later = first_steps(kind, model)(), speed(kind, model, steps, tasks)

    def sample() -> Sample:
        figures, gradient = later()
        return Sample({**figures, "ms at first": first.figures["ms"]}, gradient)

    return sample


def first_steps(kind: type[Peer], model: Model) -> Callable[[], Sample]:
    """A new function's first step, which `jit` records, and its second, which builds its tables."""

    async def sample() -> Sample:
        _jitted.cache_clear()
        peer, times = kind(model), [time.perf_counter()]
        for _ in range(2):
            await peer.step()
            times.append(time.perf_counter())
        first, second = np.diff(times) * 1e3
        return Sample({"ms": first, "ms for the second": second}, peer.gradient())

    return on_uvloop(sample)


def allocated(kind: type[Peer], model: Model) -> Callable[[], Sample]:
    """The peak of what one step allocates, once the function has been recorded."""
    peer = kind(model)

    async def sample() -> Sample:
        for _ in range(2):
            await peer.step()
        peer.clear()
        tracemalloc.start()
        await peer.step()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return Sample({"MB": peak / 1e6}, peer.gradient())

    return on_uvloop(sample)


def _speed(
    title: str, model: Model, steps: int, limit: float, tasks: int = 1, ours: type[Peer] = Jitted
) -> Case:
    kinds = {"agrad": ours, PLAIN: Agrad, TORCH: Torch, "torch.func": TorchFunc, "jax.jit": Jax}
    if isinstance(model, Network) and tasks == 1:
        kinds["products alone"] = Products
    entries = {name: Entry(with_first, (kind, model, steps, tasks)) for name, kind in kinds.items()}
    return Case(f"jit: {title}", entries, (Target("ms", (TORCH,), limit),), rounds=7)


def _against_plain(title: str, measure: Any, model: Model, figure: str, limit: float) -> Case:
    entries = {"agrad": Entry(measure, (Jitted, model)), PLAIN: Entry(measure, (Agrad, model))}
    return Case(f"jit: {title}", entries, (Target(figure, (PLAIN,), limit),), rounds=7)


_MLP, _SMALL = Network(128, 256, 4), Network(16, 32, 2)
CASES = [
    _speed("chain of 1,000 ops", Chain(1000), 10, 0.3),
    _speed("RK4 solver, 20 steps", Solver(20), 10, 0.3),
    _speed("64 tasks, each awaiting backward()", _SMALL, 10, 0.5, tasks=64),
    _speed("64 tasks, each awaiting compute(jit(grad))", _SMALL, 10, 0.5, 64, JittedGradient),
    _speed("64 tasks, each calling jit(grad)", _SMALL, 10, 0.5, 64, JittedGradientOnLoop),
    _speed("MLP 128x256", _MLP, 40, 1.0),
    _against_plain("MLP 128x256", allocated, _MLP, "MB", 1.0),
    _against_plain("first call of the chain", first_steps, Chain(1000), "ms", 10),
    _against_plain("first call of the small network", first_steps, _SMALL, "ms", 10),
]
