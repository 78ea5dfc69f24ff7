"""Eight tasks train one network: under `ag.compute`, on the loop, and with PyTorch.

A *hold* is the CPU time of the loop's own thread between two of a spinning task's turns. It is
measured in a process of its own: a task that spins takes a core away from the work, and makes
agrad rest its low-priority worker for some seconds afterwards.
"""

import asyncio
import gc
import importlib
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from examples.benchmarks import lora
from examples.benchmarks.harness import Case, Ceiling, Entry, Sample, Target
from examples.benchmarks.measures import on_uvloop

_TASKS = 8
_BEAT_SECONDS = 0.001
ON_LOOP, TORCH, THREAD = "on the loop", "PyTorch on the loop", "PyTorch in a thread"

# Watches the loop until the work, of so many steps in all, is done. Returns the figures.
_Measure = Callable[[asyncio.Future[Any], int], Awaitable[dict[str, float]]]


def _mlp(nn: Any) -> Any:
    layers = [nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)]
    return nn.Sequential(*layers)


def _cnn(nn: Any) -> Any:
    blocks = [
        layer
        for channels in [(1, 16), (16, 32)]
        for layer in (nn.Conv2d(*channels, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
    ]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


_NETWORKS = {"mlp": (_mlp, (64, 64)), "cnn": (_cnn, (32, 1, 28, 28))}


def _classifier(library: str, name: str) -> tuple[Callable[[], Any], Any, Any]:
    """The loss, the optimiser and the first parameter. Both libraries start from equal weights."""
    lib, (build, shape) = importlib.import_module(library), _NETWORKS[name]
    model, rng = build(lib.nn), np.random.default_rng(0)
    model.load_state_dict(
        {
            key: lib.tensor(rng.standard_normal(tuple(value.shape), np.float32) / 30)
            for key, value in model.state_dict().items()
        }
    )
    x, y = lib.tensor(rng.random(shape, np.float32)), lib.tensor(rng.integers(10, size=shape[0]))
    optimizer = lib.optim.Adam(model.parameters(), 1e-4)
    return lambda: lib.nn.functional.cross_entropy(model(x), y), optimizer, next(model.parameters())


async def _time_and_lateness(work: asyncio.Future[Any], steps: int) -> dict[str, float]:
    times = [time.perf_counter()]
    while not work.done():
        await asyncio.sleep(_BEAT_SECONDS)
        times.append(time.perf_counter())
    late = np.percentile(np.diff(times) - _BEAT_SECONDS, 99)
    return {"ms": (times[-1] - times[0]) / steps * 1e3, "ms late, 99%": float(late) * 1e3}


async def _longest_hold(work: asyncio.Future[Any], steps: int) -> dict[str, float]:
    """It keeps no list of times: the cycle collector takes milliseconds to walk so many."""
    longest, last = 0.0, time.thread_time()
    while not work.done():
        await asyncio.sleep(0)
        now = time.thread_time()
        longest, last = max(longest, now - last), now
    return {"ms held": longest * 1e3}


def train(how: str, name: str, steps: int, measure: _Measure) -> Callable[[], Sample]:
    is_torch = how in (TORCH, THREAD)
    library = "torch" if is_torch else "agrad"
    if name == "lora":
        loss, optimizer, watched = (lora.torch_model if is_torch else lora.agrad_model)(32)
    else:
        loss, optimizer, watched = _classifier(library, name)
    lib, lock = importlib.import_module(library), threading.Lock()
    grad = lib.autograd.grad if is_torch else lib.grad_sync
    gradient = np.array(grad(loss(), [watched])[0])

    def plain_step() -> None:
        loss().backward_sync(max_staleness=10**6)
        optimizer.step()

    def torch_step() -> None:
        with lock:  # PyTorch refuses a backward through weights that another thread has updated
            loss().backward()
            optimizer.step()
            optimizer.zero_grad()

    async def on_loop() -> None:
        await loss().backward(max_staleness=10**6)
        optimizer.step()

    async def torch_on_loop() -> None:
        torch_step()
        await asyncio.sleep(0)

    ways: dict[str, Callable[[], Awaitable[None]]] = {
        "agrad": lambda: lib.compute(plain_step),
        ON_LOOP: on_loop,
        TORCH: torch_on_loop,
        THREAD: lambda: asyncio.to_thread(torch_step),
    }
    step = ways[how]
    if not is_torch:
        lib.warm_up()  # as the demo does, so that Numba is among the modules below
    gc.freeze()  # else a full collection walks every imported module, on the loop

    async def learn() -> None:
        for _ in range(steps):
            await step()

    async def sample() -> Sample:
        work = asyncio.gather(*(learn() for _ in range(_TASKS)))
        figures = await measure(work, steps * _TASKS)
        await work
        return Sample(figures, gradient)

    return on_uvloop(sample)


def _cases(title: str, name: str, steps: int, rounds: int) -> list[Case]:
    title = f"compute: 8 tasks train {title}"
    ways = ("agrad", ON_LOOP, TORCH, THREAD)
    timed = {how: Entry(train, (how, name, steps, _time_and_lateness)) for how in ways}
    targets = (Target("ms", (ON_LOOP,), 1.15), Target("ms late, 99%", (THREAD,), 1.0))
    held = {how: Entry(train, (how, name, steps, _longest_hold)) for how in ("agrad", ON_LOOP)}
    return [
        Case(title, timed, targets, rounds),
        Case(
            f"{title}, beside a spinning task", held, (), rounds, ceilings=(Ceiling("ms held", 5),)
        ),
    ]


CASES = [
    *_cases("the digits MLP", "mlp", 15, 61),
    *_cases("a small CNN", "cnn", 4, 31),
    *_cases("distilgpt2 with LoRA", "lora", 1, 15),
]
