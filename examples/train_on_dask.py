"""Train a small network on a Dask array that only the workers ever hold.

pip install ".[distributed]"
python -m examples.train_on_dask
python -m examples.train_on_dask --check                       # compare with one process
python -m examples.train_on_dask --scheduler tcp://HOST:8786   # on a cluster that you run
"""

import argparse
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import agrad as ag
from agrad.distributed import sum_over

try:
    from uvloop import run
except ImportError:  # Windows
    from asyncio import run

FEATURES, HIDDEN, LEARNING_RATE = 16, 32, 0.2

Weights = list[ag.Tensor]


def make_block(seed: int, rows: int) -> NDArray[np.float64]:
    """Rows of features with the target in the last column. Yours would read a file."""
    rng = np.random.default_rng([1, seed])
    x = rng.normal(size=(rows, FEATURES))
    y = np.tanh(x[:, 0] - x[:, 1]) + 0.5 * x[:, 2] + 0.1 * rng.normal(size=rows)
    return np.column_stack([x, y])


def make_dataset(blocks: int, rows: int) -> da.Array:
    lazy = (dask.delayed(make_block)(seed, rows) for seed in range(blocks))
    return da.concatenate([da.from_delayed(block, (rows, FEATURES + 1), float) for block in lazy])


def squared_error(block: NDArray[np.float64], weights: Weights) -> ag.Tensor:
    hidden, output = weights
    x, y = block[:, :-1], block[:, -1]
    return np.sum((np.tanh(x @ hidden) @ output - y) ** 2)


async def train(
    total_error: Callable[[Weights], Awaitable[ag.Tensor]], rows: int, steps: int
) -> Weights:
    rng = np.random.default_rng(0)
    weights = [
        ag.tensor(0.1 * rng.normal(size=shape), requires_grad=True)
        for shape in [(FEATURES, HIDDEN), (HIDDEN,)]
    ]
    optimizer = ag.optim.SGD(weights, lr=LEARNING_RATE)
    for step in range(steps):
        loss = await total_error(weights) / rows
        await loss.backward()
        optimizer.step()
        if step % 10 == 0 or step == steps - 1:
            print(f"  step {step:3}  mean squared error {loss:.6f}")
    return weights


@contextlib.asynccontextmanager
async def connect(scheduler: str | None, workers: int) -> AsyncIterator[Client]:
    async with contextlib.AsyncExitStack() as stack:
        if scheduler is None:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                protocol="tcp://",
                scheduler_port=0,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.ERROR,
                # Ctrl-C is for this process, which then closes the cluster.
                preload="import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)",
                asynchronous=True,
            )
            scheduler = (await stack.enter_async_context(cluster)).scheduler_address
        yield await stack.enter_async_context(Client(scheduler, asynchronous=True))


async def main(options: argparse.Namespace) -> None:
    rows = options.blocks * options.rows
    async with connect(options.scheduler, options.workers) as client:
        data = client.persist(make_dataset(options.blocks, options.rows))
        print(f"On the cluster, {rows:,} rows in {options.blocks} blocks:")
        weights = await train(
            lambda weights: sum_over(client, squared_error, data, weights), rows, options.steps
        )
    if not options.check:
        return

    async def in_this_process(weights: Weights) -> ag.Tensor:
        blocks = (make_block(seed, options.rows) for seed in range(options.blocks))
        return sum(squared_error(block, weights) for block in blocks)

    print("In this process:")
    expected = await train(in_this_process, rows, options.steps)
    gap = max(np.abs(a.numpy() - b.numpy()).max() for a, b in zip(weights, expected, strict=True))
    print(f"Largest difference between the weights: {gap:.1e}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def address(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("is empty; leave it out for a local cluster")
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scheduler", type=address, help="its address; by default, start one here")
    parser.add_argument("--workers", type=positive, default=2, help="of the local cluster")
    parser.add_argument("--blocks", type=positive, default=8)
    parser.add_argument("--rows", type=positive, default=5000, help="in each block")
    parser.add_argument("--steps", type=positive, default=40)
    parser.add_argument("--check", action="store_true", help="train in this process too")
    try:
        run(main(parser.parse_args()))
    except KeyboardInterrupt:
        raise SystemExit("Stopped.") from None
