"""Per-example gradients, Jacobians and merged calls, beside `torch.func` and `jax.jit`."""

import asyncio
import functools
import importlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from examples.benchmarks.harness import Case, Entry, Sample, Target
from examples.benchmarks.measures import on_uvloop
from examples.benchmarks.models import Network

_ROUND_SECONDS = 0.1
_SMALL = Network(16, 32, 2)
_TASKS = 64


class Library(NamedTuple):
    xp: Any
    func: Any  # has grad, vmap, jacfwd, jacrev and hessian
    array: Callable[[Any], Any]
    compiled: Callable[[Any], Any] = lambda function: function


def library(name: str) -> Library:
    """Imported on demand, so that a process holds only the one that it measures."""
    module = importlib.import_module(name.removesuffix(" jit"))
    if name == "agrad":
        return Library(np, module.func, np.asarray)
    if name == "agrad jit":
        return Library(np, module.func, np.asarray, module.func.jit)
    if name == "torch":
        return Library(module, module.func, module.tensor)
    module.config.update("jax_enable_x64", True)

    def compiled(function: Any) -> Any:
        jitted = module.jit(function)
        return lambda *args: module.block_until_ready(jitted(*args))

    return Library(module.numpy, module, module.numpy.asarray, compiled)


# Each piece of work gives a function and its arguments, for a library and one of its transforms.
Work = Callable[[Library, Any], tuple[Callable[..., Any], tuple[Any, ...]]]


def per_example(lib: Library, vmap: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The gradient of each of 64 rows through a network of three layers, each 32 wide."""
    model = Network(64, 32, 3)
    params, data = ([lib.array(x) for x in arrays] for arrays in model.arrays())
    return vmap(lib.func.grad(functools.partial(model.loss, lib.xp)), (None, 0)), (params, data)


def pde(lib: Library, jacobian: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """50 steps of a reaction and diffusion on a ring of 200 cells, by the first state."""
    xp = lib.xp

    def solve(u: Any) -> Any:
        for _ in range(50):
            u = u + 0.2 * (xp.roll(u, 1) - 2 * u + xp.roll(u, -1)) + 0.01 * u * (1 - u)
        return u

    return jacobian(solve), (lib.array(np.random.default_rng(0).uniform(size=200)),)


def curve(lib: Library, jacobian: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A damped wave at 5,000 times, by its four parameters."""
    xp, times = lib.xp, lib.array(np.linspace(0, 10, 5000))

    def wave(p: Any) -> Any:
        return p[0] * xp.exp(-p[1] * times) * xp.sin(p[2] * times + p[3])

    return jacobian(wave), (lib.array(np.array([2.0, 0.3, 1.5, 0.1])),)


def rosenbrock(lib: Library, hessian: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Rosenbrock's function of 200 variables."""

    def value(x: Any) -> Any:
        return lib.xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return hessian(value), (lib.array(np.random.default_rng(0).uniform(size=200)),)


def speed(work: Work, name: str, *transforms: str) -> Callable[[], Sample]:
    """The time of one call, and of the first, which includes any compilation."""
    lib = library(name)

    def transform(function: Any, *options: Any) -> Any:
        for each in transforms:
            function = getattr(lib.func, each)(function, *options)
        return function

    function, args = work(lib, transform)
    function = lib.compiled(function)
    start = time.perf_counter()
    function(*args)
    first = time.perf_counter() - start

    def sample() -> Sample:
        result = function(*args)  # wakes the library's threads after the others' turns
        start, calls = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < _ROUND_SECONDS:
            function(*args)
            calls += 1
        return Sample({"ms": spent / calls * 1e3, "ms at first": first * 1e3}, _flat(result))

    return sample


def served(name: str, how: str, steps: int) -> Callable[[], Sample]:
    """The time per call, when 64 tasks each ask for a small network's gradient on their data."""
    lib, random = library(name), np.random.default_rng(1)
    params, data = _SMALL.arrays()
    params = [lib.array(param) for param in params]
    requests = [[lib.array(random.permuted(x)) for x in data] for _ in range(_TASKS)]
    loss = functools.partial(_SMALL.loss, lib.xp)

    def eager(data: Any) -> Any:
        return lib.xp.autograd.grad(loss(params, data), params)

    if how == "eager":
        params = [param.requires_grad_() for param in params]
    gradient = functools.partial(lib.compiled(lib.func.grad(loss)), params)

    async def alone(data: Any) -> Any:
        return eager(data) if how == "eager" else gradient(data)

    serve = lib.func.batched(gradient) if how == "batched" else alone
    start = time.perf_counter()
    gradient(requests[0])
    first = time.perf_counter() - start

    async def client(data: Any) -> Any:
        for _ in range(steps):
            result = await serve(data)
        return result

    async def sample() -> Sample:
        await serve(requests[0])
        start = time.perf_counter()
        results = await asyncio.gather(*map(client, requests))
        each = (time.perf_counter() - start) / (steps * _TASKS)
        return Sample({"ms": each * 1e3, "ms at first": first * 1e3}, _flat(results[-1]))

    return on_uvloop(sample)


def _flat(result: Any) -> Any:
    arrays = result if isinstance(result, list | tuple) else [result]
    return np.concatenate([np.asarray(array).ravel() for array in arrays])


def _case(title: str, work: Work, ours: str, torch: list[str], jax: str, limit: float) -> Case:
    """`torch` lists each way to do it in `torch.func`, as its transforms from the inside out."""
    peers = {f"torch {way}": Entry(speed, (work, "torch", *way.split())) for way in torch}
    entries = {
        "agrad": Entry(speed, (work, "agrad", ours)),
        "agrad under jit": Entry(speed, (work, "agrad jit", ours)),
        **peers,
        "jax.jit": Entry(speed, (work, "jax", jax)),
    }
    return Case(title, entries, (Target("ms", tuple(peers), limit),), rounds=9)


VMAP = [
    _case("Per-example gradients", per_example, "vmap", ["vmap"], "vmap", 1.0),
    Case(
        "64 tasks, batched",
        {
            "agrad": Entry(served, ("agrad", "batched", 10)),
            "PyTorch": Entry(served, ("torch", "eager", 10)),
            "torch.func": Entry(served, ("torch", "grad", 2)),
            "jax.jit": Entry(served, ("jax", "grad", 10)),
        },
        (Target("ms", ("PyTorch",), 0.2),),
        rounds=9,
    ),
]
JACOBIANS = [
    _case("Jacobian of a PDE, 200 x 200", pde, "jacobian", ["jacrev", "jacfwd"], "jacfwd", 1.5),
    # No jacrev here: it would go through a 5000 x 5000 matrix.
    _case("Jacobian of a curve, 5000 x 4", curve, "jacobian", ["jacfwd"], "jacfwd", 1.5),
    _case("Hessian, 200 x 200", rosenbrock, "hessian", ["hessian", "grad jacrev"], "hessian", 1.5),
]
