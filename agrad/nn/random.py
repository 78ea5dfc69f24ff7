"""Random draws that belong to the task, so that no other task can change what it draws."""

from __future__ import annotations

import asyncio
import json
import operator
import sys
import weakref
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

import numpy as np

from agrad import Tensor
from agrad.autograd.threads import BEFORE_THREAD
from agrad.forks import GRAPH_LOCK
from agrad.graph.interpreter import unrepeatable


class _Stream(NamedTuple):
    generator: np.random.Generator
    owner: weakref.ref[Any] | None  # None if it was made outside any task


_STREAM: ContextVar[_Stream | None] = ContextVar("agrad.nn.stream", default=None)


def manual_seed(seed: int) -> None:
    """Seed this task's draws, and those of the tasks that it creates from now on.

    Layers draw their first weights and their dropout masks from it. `np.random` is left alone.

    >>> ag.nn.manual_seed(0)
    >>> first = ag.nn.Linear(2, 2).weight
    >>> ag.nn.manual_seed(0)
    >>> np.array_equal(first.numpy(), ag.nn.Linear(2, 2).weight.numpy())
    True
    """
    _own(np.random.default_rng(operator.index(seed) % 2**64))


def generator() -> np.random.Generator:
    """This task's generator. Ask for it each time, rather than passing it between tasks.

    A task gets its own when it first asks, split from its creator's without drawing from that.
    Siblings are numbered in the order in which they first ask. `ag.to_thread` asks for its
    task, and its function draws from that task's generator.
    """
    unrepeatable("draws from nn.generator()")
    return task_generator()


def task_generator() -> np.random.Generator:
    """`generator()` for agrad's own draws, which are ops that `jit` can replay."""
    stream, task = _STREAM.get(), _current_task()
    if stream is None:
        return _own(np.random.default_rng())
    if task is None or (stream.owner is not None and stream.owner() is task):
        return stream.generator
    with GRAPH_LOCK:
        return _own(stream.generator.spawn(1)[0])


def get_rng_state() -> Tensor:
    """The state of this task's generator, as bytes in a tensor that `ag.save` can store."""
    bits = generator().bit_generator
    seeds = cast(np.random.SeedSequence, bits.seed_seq)  # it counts the tasks that were split off
    text = json.dumps({"seeds": seeds.state, "bits": bits.state})
    return Tensor(np.frombuffer(text.encode(), np.uint8))


def set_rng_state(state: Tensor) -> None:
    """Make this task, and those that it creates from now on, go on from `get_rng_state()`."""
    try:
        fields = json.loads(np.asarray(state).tobytes())
        bits = np.random.PCG64(np.random.SeedSequence(**fields["seeds"]))
        bits.state = fields["bits"]
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(
            "this is not a state from agrad.nn.get_rng_state(). To start afresh, use "
            "agrad.nn.manual_seed(n)."
        ) from error
    _own(np.random.Generator(bits))


def _claim() -> None:
    if _STREAM.get() is not None:
        task_generator()


BEFORE_THREAD.append(_claim)


def _own(new: np.random.Generator) -> np.random.Generator:
    task = _current_task()
    _STREAM.set(_Stream(new, None if task is None else weakref.ref(task)))
    return new


def _current_task() -> object | None:
    try:
        return asyncio.current_task()
    except RuntimeError:
        trio = sys.modules.get("trio")
    try:
        return None if trio is None else cast(object, trio.lowlevel.current_task())
    except RuntimeError:
        return None
