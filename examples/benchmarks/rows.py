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
    states, state = ag.zeros((STEPS, WIDTH)), w
    for t in range(STEPS):
        state = np.tanh(state * w)
        states[t] = state
    return states


def read_buffer_back(w: ag.Tensor) -> Any:
    states = ag.zeros((STEPS, WIDTH))
    states[0] = np.tanh(w * w)
    for t in range(1, STEPS):
        states[t] = np.tanh(states[t - 1] * w)
    return states


def fill_list(w: ag.Tensor) -> Any:
    states, state = [], w
    for _ in range(STEPS):
        state = np.tanh(state * w)
        states.append(state)
    return np.stack(states)


def index_columns(z: ag.Tensor) -> Any:
    state = ag.zeros(WIDTH)
    for t in range(STEPS):
        state = np.tanh(state + z[:, t])
    return state


def unstack_columns(z: ag.Tensor) -> Any:
    state = ag.zeros(WIDTH)
    for column in np.unstack(z, axis=1):
        state = np.tanh(state + column)
    return state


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
    _case("Filling it from its last row", read_buffer_back, "a list", fill_list, (WIDTH,)),
    _case("Reading 2000 columns", index_columns, "unstack", unstack_columns, (WIDTH, STEPS)),
]
