"""Random draws that belong to the task, so that no other task can change what it draws."""

from __future__ import annotations

import json
import operator
from typing import cast

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence, default_rng

from agrad import Tensor
from agrad.autograd.streams import own
from agrad.autograd.streams import task_generator as task_generator
from agrad.graph.interpreter import unrepeatable


def manual_seed(seed: int) -> None:
    """Seed this task's draws, and those of the tasks that it creates from now on.

    Layers draw their first weights and their dropout masks from it. `np.random` is left alone.

    >>> ag.nn.manual_seed(0)
    >>> first = ag.nn.Linear(2, 2).weight
    >>> ag.nn.manual_seed(0)
    >>> np.array_equal(first.numpy(), ag.nn.Linear(2, 2).weight.numpy())
    True
    """
    unrepeatable("sets the random state")
    own(default_rng(operator.index(seed) % 2**64), seeded=True)


def generator() -> Generator:
    """This task's generator. Ask for it each time, rather than passing it between tasks.

    A task gets its own when it first asks, split from its creator's without drawing from that.
    Siblings are numbered in the order in which they first ask. `ag.to_thread` asks for its
    task, and its function draws from that task's generator. A hook or another thread gets its own.
    """
    unrepeatable("draws from nn.generator()")
    return task_generator()


def get_rng_state() -> Tensor:
    """The state of this task's generator, as bytes in a tensor that `ag.save` can store."""
    bits = generator().bit_generator
    seeds = cast(SeedSequence, bits.seed_seq)  # it counts the tasks that were split off
    text = json.dumps({"seeds": seeds.state, "bits": bits.state})
    return Tensor(np.frombuffer(text.encode(), np.uint8))


def set_rng_state(state: Tensor) -> None:
    """Make this task, and those that it creates from now on, go on from `get_rng_state()`."""
    try:
        fields = json.loads(np.asarray(state).tobytes())
        bits = PCG64(SeedSequence(**fields["seeds"]))
        bits.state = fields["bits"]
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(
            "this is not a state from agrad.nn.get_rng_state(). To start afresh, use "
            "agrad.nn.manual_seed(n)."
        ) from error
    unrepeatable("sets the random state")
    own(Generator(bits), seeded=True)
