"""Time and memory at the sizes of `make stress`, and at a tenth of each.

python -m examples.benchmarks.scaling
"""

import asyncio
import contextlib
import multiprocessing
import time
import tracemalloc
from collections.abc import Callable, Coroutine
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import uvloop

import agrad as ag
from examples.benchmarks.measures import peak_megabytes
from tests.stress.workloads import FULL_SIZES

Workload = Callable[[int], Coroutine[Any, Any, None]]


def measure(workload: Workload, size: int) -> tuple[float, float]:
    """Seconds, and megabytes added to the peak, in a process that has done nothing else."""
    uvloop.run(workload(2))
    before, start = peak_megabytes(), time.perf_counter()
    uvloop.run(workload(size))
    return time.perf_counter() - start, peak_megabytes() - before


def runaway(awaited: bool) -> float:
    """Seconds until a hook that always starts another call is stopped."""
    w = ag.tensor(1.0, requires_grad=True)

    @ag.enable_grad
    def again(grad: ag.Tensor | None = None) -> Any:
        return (w * 1).backward() if awaited else (w * 1).backward_sync()

    w.register_hook(again)
    start = time.perf_counter()
    with contextlib.suppress(RecursionError):
        asyncio.run(again()) if awaited else again()
    return time.perf_counter() - start


def deep_network_megabytes(checkpointed: bool) -> float:
    """The peak of 256 layers on a batch of 2048 x 32, with a checkpoint around every 16."""
    weights = [ag.tensor(np.eye(32, dtype=np.float32), requires_grad=True) for _ in range(256)]

    def block(x: Any, start: int) -> Any:
        for weight in weights[start : start + 16]:
            x = np.tanh(x @ weight)
        return x

    x = ag.tensor(np.ones((2048, 32), np.float32))
    tracemalloc.start()
    for start in range(0, 256, 16):
        x = ag.checkpoint(block, x, start) if checkpointed else block(x, start)
    uvloop.run(x.sum().backward())
    return tracemalloc.get_traced_memory()[1] / 1e6


def main() -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for workload, full in FULL_SIZES.items():
            for size in (full // 10, full):
                runs = [fresh.submit(measure, workload, size).result() for _ in range(3)]
                seconds, megabytes = np.median(runs, axis=0)
                print(f"{workload.__name__:<20}{size:>10,}{seconds:8.2f} s{megabytes:8.1f} MB")
        for name, awaited in [("awaited", True), ("blocking", False)]:
            print(
                f"runaway {name} nesting stops in {fresh.submit(runaway, awaited).result():.1f} s"
            )
        plain, saved = fresh.map(deep_network_megabytes, [False, True])
        print(f"256 layers: {plain:.1f} MB, and {saved:.1f} MB with checkpoints")


if __name__ == "__main__":
    main()
