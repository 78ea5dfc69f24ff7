"""Eight tasks train one shared network on handwritten digits, while a ninth times the loop.

    pip install ".[demo]"
    python examples/train_digits.py

The tasks interleave in the same order on every run, so the weights always have the same hash.
The data is scikit-learn's copy of the UCI optical digits, by E. Alpaydin and C. Kaynak.
"""

from __future__ import annotations

import asyncio
import gc
import hashlib
import sys
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import agrad as ag
from agrad import nn
from agrad.nn import functional as F

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

TASKS = 8
STEPS = 100  # for each task
BATCH = 64
WIDTH = 512  # wide enough that the middle layer's products go to the pool
RATE = 1e-3
BEAT = 0.001  # seconds


@dataclass(frozen=True)
class Digits:
    images: NDArray[np.float32]
    labels: NDArray[np.int64]


@dataclass(frozen=True)
class Report:
    accuracy: float
    seconds: float
    inline: int
    pooled: int
    worst_stall: float
    weights_hash: str


def split_digits() -> tuple[Digits, Digits]:
    """Three quarters to train on, and a quarter held out."""
    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=0
    )
    return Digits(x, y), Digits(x_test, y_test)


async def heartbeat(stalls: list[float]) -> None:
    """Note how late each short sleep ends: that long, the loop could serve nobody."""
    while True:
        start = time.perf_counter()
        await asyncio.sleep(BEAT)
        stalls.append(time.perf_counter() - start - BEAT)


def learn(
    model: nn.Module, optimizer: ag.optim.Optimizer, data: Digits, steps: int, bar: tqdm
) -> None:
    """An ordinary training loop. Under `ag.compute`, other tasks run between its ops."""
    for _ in range(steps):
        rows = nn.generator().integers(len(data.labels), size=BATCH)  # this task's own draws
        loss = F.cross_entropy(model(data.images[rows]), data.labels[rows], label_smoothing=0.1)
        # The others step meanwhile, so this gradient is for slightly older weights.
        loss.backward_sync(max_staleness=4 * TASKS)
        optimizer.param_groups[0]["lr"] = RATE * (1 - bar.n / bar.total)
        optimizer.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
        bar.update()


async def train(data: Digits, held_out: Digits, steps: int = STEPS) -> Report:
    nn.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(64, WIDTH),
        nn.ReLU(),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(WIDTH, 10),
    )
    # Stale gradients lag as momentum does, so Adam gets none of its own.
    optimizer = ag.optim.Adam(model.parameters(), RATE, betas=(0.0, 0.99))

    stalls = [0.0]
    with ag.profile() as profile, tqdm(total=TASKS * steps, unit="step") as bar:
        start = time.perf_counter()
        beating = asyncio.create_task(heartbeat(stalls))
        work = (ag.compute(learn, model, optimizer, data, steps, bar) for _ in range(TASKS))
        await asyncio.gather(*work)
        beating.cancel()
        seconds = time.perf_counter() - start

    with ag.no_grad():
        guesses = model.eval()(held_out.images).numpy().argmax(axis=1)
    weights = b"".join(parameter.numpy().tobytes() for parameter in model.parameters())
    pooled = [event.pooled for event in profile.events]
    return Report(
        accuracy=float(np.mean(guesses == held_out.labels)),
        seconds=seconds,
        inline=pooled.count(False),
        pooled=pooled.count(True),
        worst_stall=max(stalls),
        weights_hash=hashlib.sha256(weights).hexdigest()[:16],
    )


def main() -> None:
    data, held_out = split_digits()
    ag.warm_up()
    gc.freeze()  # else a full collection walks all of scikit-learn, on the loop
    try:
        report = run(train(data, held_out))
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    print(f"Test accuracy:    {report.accuracy:.1%} of {len(held_out.labels)} held-out digits")
    print(f"Training time:    {report.seconds:.1f} s, by {TASKS} tasks")
    print(f"Work:             {report.inline} nodes inline, {report.pooled} jobs in the pool")
    print(f"Worst loop stall: {report.worst_stall * 1000:.1f} ms")
    print(f"Weights hash:     {report.weights_hash}")


if __name__ == "__main__":
    main()
