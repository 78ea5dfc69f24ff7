"""Loops that write or read a tensor a row at a time, beside the same loops over a list of rows."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import agrad as ag
from examples.benchmarks.harness import Case, Entry, Sample, Target

STEPS, WIDTH = 2000, 200

Loop = Callable[[ag.Tensor], Any]


def fill_buffer(w: ag.Tensor) -> Any:
    rows = ag.zeros((STEPS, WIDTH))
    for t in range(STEPS):
        rows[t] = w * t
    return rows


def fill_list(w: ag.Tensor) -> Any:
    return np.stack([w * t for t in range(STEPS)])


def recur_in_buffer(w: ag.Tensor) -> Any:
    states = ag.zeros((STEPS, WIDTH))
    states[0] = w
    for t in range(1, STEPS):
        states[t] = np.tanh(states[t - 1] * w + 1)
    return states


def recur_in_list(w: ag.Tensor) -> Any:
    states = [w]
    for _ in range(1, STEPS):
        states.append(np.tanh(states[-1] * w + 1))
    return np.stack(states)


def index_columns(z: ag.Tensor) -> Any:
    return sum(z[:, t] for t in range(STEPS))


def unstack_columns(z: ag.Tensor) -> Any:
    return sum(np.unstack(z, axis=1))


def gradient_time(loop: Loop, shape: tuple[int, ...]) -> Callable[[], Sample]:
    """The time of the loop and its backward."""
    x = ag.tensor(np.random.default_rng(0).uniform(0.5, 1.5, shape), requires_grad=True)

    def sample() -> Sample:
        start = time.perf_counter()
        (gradient,) = ag.grad_sync(np.sum(loop(x) ** 2), [x])
        return Sample({"ms": (time.perf_counter() - start) * 1e3}, gradient.numpy())

    return sample


def _case(title: str, loop: Loop, name: str, peer: Loop, shape: tuple[int, ...]) -> Case:
    entries = {
        "agrad": Entry(gradient_time, (loop, shape)),
        name: Entry(gradient_time, (peer, shape)),
    }
    return Case(title, entries, (Target("ms", (name,), 3.0),))


CASES = [
    _case("Filling 2000 x 200 by rows", fill_buffer, "a list", fill_list, (WIDTH,)),
    _case("Filling each row from the last", recur_in_buffer, "a list", recur_in_list, (WIDTH,)),
    _case("Reading 2000 columns", index_columns, "unstack", unstack_columns, (WIDTH, STEPS)),
]
