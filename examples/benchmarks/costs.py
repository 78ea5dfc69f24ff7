"""The scheduler's cost estimates beside measured times.

python -m examples.benchmarks.costs
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import uvloop

import agrad as ag
from agrad.graph import costs
from agrad.nn import functional as F

SIDES = (16, 128, 512, 1024)  # of square float32 operands
OPS: dict[str, Callable[[Any], Any]] = {
    "multiply": lambda x: x * x,
    "tanh": np.tanh,
    "sin": np.sin,
    "maximum": lambda x: np.maximum(x, 0),
    "max": lambda x: np.max(x, axis=1),
    "cumsum": lambda x: np.cumsum(x, axis=1),
    "softmax": lambda x: F.softmax(x, -1),
    "matmul": lambda x: x @ x,
    "inv": np.linalg.inv,
    "fft": np.fft.fft,
}


def compare(op: Callable[[Any], Any], side: int) -> str:
    x = ag.tensor(np.random.default_rng(0).standard_normal((side, side), np.float32), None, True)
    y = op(x)
    seed, times = ag.tensor(np.ones(y.shape, y.dtype)), []
    for _ in range(7):
        with ag.profile() as trace:
            ag.grad_sync(y, x, seed, retain_graph=True)
        times.append(trace.events[0].end - trace.events[0].start)
    return f"{y._node.cost / 1e3:9.0f} /{np.median(times) * 1e6:7.0f}"


async def round_trip() -> float:
    """Microseconds from the end of one job to the start of the next, which depends on it."""
    y = x = ag.tensor(np.ones(int(costs.HEAVY / costs.ELEMENT)), requires_grad=True)
    for _ in range(50):
        y = np.tanh(y)
    with ag.profile() as trace:
        await ag.grad(y, x, y.detach())
    starts, ends = np.transpose([(event.start, event.end) for event in trace.events])
    return float(np.median(starts[1:] - ends[:-1]) * 1e6)


def main() -> None:
    print("The last node of each op, estimated / measured, in microseconds")
    print(f"{'':10}" + "".join(f"{f'{side} x {side}':>18}" for side in SIDES))
    for name, op in OPS.items():
        print(f"{name:10}" + "".join(compare(op, side) for side in SIDES))
    print(f"A round trip to the pool takes {uvloop.run(round_trip()):.0f}.", end=" ")
    print(f"A node goes there from an estimate of {costs.HEAVY / 1e3:.0f}.")


if __name__ == "__main__":
    main()
