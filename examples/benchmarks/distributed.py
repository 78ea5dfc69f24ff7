"""What a call to a Dask cluster costs, what a second worker gains, and where scaling would stop.

    python -m examples.benchmarks.distributed

Each worker is a local process with one thread and one BLAS thread. The things compared take turns
in every round. A figure is the median over the rounds, with its quartiles in brackets.
"""

import argparse
import asyncio
import contextlib
import logging
import math
import os
import platform
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

import dask
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait
from numpy.typing import NDArray

import agrad as ag
from agrad.distributed import remote, sum_over

MANY = 128  # trivial shards, to measure the cost of one more
HOPS = 8  # dependent tasks in a chain
MEGABYTES = 8  # of the large parameters
SHARDS, SHARD_SECONDS, WIDTH = 12, 0.12, 256  # of the speed-up's workload
ROWS = 1024

Times = NDArray[np.float64]  # seconds, one per round


class Costs(NamedTuple):
    """What the estimate is made from, in seconds."""

    call: float
    shard: float
    hop: float
    client_megabyte: float
    worker_megabyte: float


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[str]:
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    os.environ.update(threads, VECLIB_MAXIMUM_THREADS="1")  # for the workers to inherit
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    ) as cluster:
        yield cluster.scheduler_address


async def in_turns(
    cases: dict[str, Callable[[], Awaitable[Any]]], rounds: int
) -> tuple[dict[str, Times], dict[str, Times]]:
    """Each case's elapsed time, and the CPU time of this process: the client and the scheduler."""
    elapsed = {name: np.empty(rounds + 1) for name in cases}
    cpu = {name: np.empty(rounds + 1) for name in cases}
    for turn in range(rounds + 1):
        for name in reversed(cases) if turn % 2 else cases:
            start, start_cpu = time.perf_counter(), time.process_time()
            await cases[name]()
            elapsed[name][turn] = time.perf_counter() - start
            await asyncio.sleep(0.02)  # Dask cleans up, and not on the next case's time
            cpu[name][turn] = time.process_time() - start_cpu
    # The first round warms up.
    return {k: v[1:] for k, v in elapsed.items()}, {k: v[1:] for k, v in cpu.items()}


def spread(values: Times, unit: str) -> str:
    low, middle, high = np.percentile(values, [25, 50, 75])
    return f"{middle:.2f}{unit} [{low:.2f}, {high:.2f}]"


def scaled_sum(shard: float, w: ag.Tensor) -> ag.Tensor:
    return np.sum(w) * shard


def deep_loss(block: NDArray[np.float64], w: ag.Tensor, layers: int) -> ag.Tensor:
    for _ in range(layers):
        block = np.tanh(block @ w)
    return np.sum(block * block)


def make_block(seed: int) -> NDArray[np.float64]:
    return np.random.default_rng([1, seed]).normal(size=(ROWS, WIDTH))


def visit_each(
    blocks: list[NDArray[np.float64]], weights: NDArray[np.float64], layers: int
) -> None:
    w = ag.tensor(weights, requires_grad=True)
    for block in blocks:
        ag.grad_sync(deep_loss(block, w, layers), w)


def seconds_of_a_visit(block: NDArray[np.float64], w: ag.Tensor, layers: int) -> float:
    times = []
    for _ in range(3):
        start = time.thread_time()
        ag.grad_sync(deep_loss(block, w, layers), w)
        times.append(time.thread_time() - start)
    return min(times)


async def overheads(client: Client, rounds: int) -> Costs:
    small = ag.tensor(np.ones(8), requires_grad=True)
    large = ag.tensor(np.ones(MEGABYTES * 10**6 // 8), requires_grad=True)
    held = await client.scatter([float(i) for i in range(MANY + 1)], hash=False)

    async def step(forward: Awaitable[ag.Tensor], w: ag.Tensor) -> None:
        await ag.grad(await forward, w)

    async def chain(hops: int, size: int) -> None:
        """An array goes back and forth between the two workers."""
        future = client.submit(np.ones, size, workers=[0], pure=False)
        for hop in range(1, hops + 1):
            future = client.submit(np.negative, future, workers=[hop % 2], pure=False)
        await wait(future)

    elapsed, cpu = await in_turns(
        {
            "dask": lambda: client.submit(np.sum, small.numpy(), pure=False).result(),
            "forward": lambda: remote(client, np.sum, small),
            "both": lambda: step(remote(client, np.sum, small), small),
            "one": lambda: step(sum_over(client, scaled_sum, held[:1], small), small),
            "many": lambda: step(sum_over(client, scaled_sum, held, small), small),
            "large": lambda: step(sum_over(client, scaled_sum, held[:1], large), large),
            "no hops": lambda: chain(0, small.size),
            "small hops": lambda: chain(HOPS, small.size),
            "large hops": lambda: chain(HOPS, large.size),
        },
        rounds,
    )
    print("\n| Call, with next to no work in it | Time | Against a bare Dask task |\n|---|---|---|")
    for name, label in [
        ("dask", "`await client.submit(...)`"),
        ("forward", "`remote`, forward"),
        ("both", "`remote`, forward and backward"),
        ("one", "`sum_over` one shard, forward and backward"),
    ]:
        ratio = "" if name == "dask" else spread(elapsed[name] / elapsed["dask"], "x")
        print(f"| {label} | {spread(elapsed[name] * 1e3, ' ms')} | {ratio} |")

    parts = {
        "`s`: CPU of client and scheduler for one more shard": (cpu["many"] - cpu["one"]) / MANY,
        "`h`: a task that waits for another worker's result": (
            (elapsed["small hops"] - elapsed["no hops"]) / HOPS
        ),
        "`u`: 1 MB of parameters up, and of gradients down": (
            (elapsed["large"] - elapsed["one"]) / MEGABYTES
        ),
        "`b`: 1 MB from worker to worker": (
            (elapsed["large hops"] - elapsed["small hops"]) / HOPS / MEGABYTES
        ),
    }
    print("\n| Cost | Time |\n|---|---|")
    for label, times in parts.items():
        print(f"| {label} | {spread(times * 1e3, ' ms')} |")
    return Costs(*(float(np.median(times)) for times in [elapsed["one"], *parts.values()]))


async def speed_up(one: Client, two: Client, rounds: int) -> None:
    w = ag.tensor(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)) / 16, requires_grad=True)
    data = {
        client: [client.submit(make_block, i, workers=[i % workers]) for i in range(SHARDS)]
        for client, workers in [(one, 1), (two, 2)]
    }
    block, layers = data[one][0], 4
    while (seconds := await remote(one, seconds_of_a_visit, block, w, layers)) < SHARD_SECONDS:
        layers = math.ceil(layers * 1.05 * SHARD_SECONDS / seconds)
    gradients = set()

    async def step(client: Client) -> None:
        (grad,) = await ag.grad(await sum_over(client, deep_loss, data[client], w, layers), w)
        gradients.add(grad.numpy().tobytes())

    async def bare() -> None:
        """The same arithmetic with nothing to schedule or add: the most that this machine gives."""
        halves = [(data[two][i::2], w.numpy(), layers) for i in range(2)]
        await two.gather(
            [
                two.submit(visit_each, *half, workers=[i], pure=False)
                for i, half in enumerate(halves)
            ]
        )

    cases = {"one": lambda: step(one), "two": lambda: step(two), "bare": bare}
    elapsed, _ = await in_turns(cases, rounds)
    print(f"\n| {SHARDS} shards of {seconds * 1e3:.0f} ms | |\n|---|---|")
    print(f"| 1 worker | {spread(elapsed['one'], ' s')} |")
    print(f"| 2 workers | {spread(elapsed['two'], ' s')} |")
    print(f"| Speed-up | {spread(elapsed['one'] / elapsed['two'], 'x')} |")
    ceiling = spread(elapsed["one"] / elapsed["bare"], "x")
    print(f"| The machine's limit: one bare task on each of 2 workers | {ceiling} |")
    print(f"| Same bits in every run | {'yes' if len(gradients) == 1 else 'NO'} |")


def estimate(costs: Costs) -> None:
    def overhead(workers: int, megabytes: float) -> dict[str, float]:
        """Seconds that a call adds to the work, with one shard for each worker."""
        copy = megabytes * costs.worker_megabyte
        return {
            "the call": costs.call + megabytes * costs.client_megabyte,
            "scheduling": workers * costs.shard,
            "spreading": math.ceil(math.log2(workers)) * copy,
            "adding": math.ceil(math.log2(workers) / 2) * (costs.hop + 3 * copy),
        }

    print("\nEstimate, not measured:\n")
    print(
        "| Workers | Parameters | Overhead: call + scheduling + spreading + adding "
        "| Speed-up, 0.1 s shards | 1 s | 10 s |\n|---|---|---|---|---|---|"
    )
    for megabytes in (1, 100):
        for workers in (10, 100, 1000):
            terms = overhead(workers, megabytes).values()
            worked = " + ".join(f"{term * 1e3:,.0f}" for term in terms)
            gains = " | ".join(f"{workers * t / (t + sum(terms)):.1f}x" for t in (0.1, 1, 10))
            total = f"{worked} = {sum(terms) * 1e3:,.0f} ms"
            print(f"| {workers:,} | {megabytes} MB | {total} | {gains} |")


async def main(small: str, large: str, rounds: int) -> None:
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"NumPy {np.__version__}, Dask {dask.__version__}, {rounds} rounds, "
        f"load average {psutil.getloadavg()[0]:.1f} at the start"
    )
    async with Client(small, asynchronous=True) as one, Client(large, asynchronous=True) as two:
        costs = await overheads(two, rounds)
        await speed_up(one, two, rounds)
    estimate(costs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be 1 or more")
    with local_cluster(1) as small, local_cluster(2) as large:
        asyncio.run(main(small, large, rounds))
