"""Behind one stuck call, a later call costs the same however many came before it.

Work is counted in lines of agrad that run, which repeats exactly.
"""

import asyncio
import random
import sys

import numpy as np
import pytest

import agrad as ag
from agrad.graph import costs
from agrad.graph.leaf import Leaf
from agrad.graph.order import top_level_key
from tests.support import ROOT, Gate, leaf

PACKAGE = str(ROOT / "agrad")


class Lines:
    """Counts the lines that run in the graph and the engine."""

    def __enter__(self):
        self.count, self._before = 0, sys.gettrace()
        sys.settrace(self._enter)
        return self

    def __exit__(self, *exception):
        sys.settrace(self._before)

    def _enter(self, frame, event, arg):
        name = frame.f_code.co_filename
        return self._line if name.startswith((f"{PACKAGE}/graph", f"{PACKAGE}/engine")) else None

    def _line(self, frame, event, arg):
        self.count += 1
        return self._line


async def growth(step):
    """The work of a hundred late steps behind a stuck call, over that of a hundred early ones."""

    async def steps(count):
        for _ in range(count):
            await step()

    gate = Gate()
    stuck = asyncio.ensure_future(gate(leaf(1.0)).backward())
    await gate.entered.wait()
    await steps(50)
    with Lines() as early:
        await steps(100)
    await steps(600)
    with Lines() as late:
        await steps(100)
    gate.open()
    await stuck
    return late.count / early.count


READS = {
    "grad": lambda w: w.grad,
    "take_grads": lambda w: ag.take_grads(w, clear=False),
    "large sums": lambda w: None,
}


@pytest.mark.parametrize("read", READS)
def test_reading_a_gradient_after_commits_out_of_order_costs_the_same(read, monkeypatch):
    w, late = leaf(1.0), []
    if read == "large sums":  # each commit adds to the gradient ahead of time
        monkeypatch.setattr(costs, "ELEMENT", costs.HEAVY)
        ag.configure(workers=0)

    async def start():
        gate = Gate()
        late.append((gate, asyncio.ensure_future(gate(w).backward())))
        await gate.entered.wait()

    async def step():
        """Some call that is older than the last part is always still to commit."""
        if not late:
            await start()
        await start()
        await (w * 1.0).backward()
        gate, call = late.pop(0)
        gate.open()
        await call
        READS[read](w)

    assert asyncio.run(growth(step)) < 1.1
    assert w.grad.item() == 2 * 850


@pytest.mark.filterwarnings("ignore::agrad.GradientOrderWarning")
@pytest.mark.parametrize("cleared", [False, True])
@pytest.mark.parametrize("cap", [3000, 10_000, 150_000])
def test_a_call_costs_the_same_as_leaves_pile_up_to_the_cap_and_past_it(cap, cleared):
    ag.configure(max_held_bytes=cap)
    leaves = []

    async def step():
        leaves.append(leaf(1.0))
        await (leaves[-1] * 2).backward()
        assert leaves[-1].grad.item() == 2
        if cleared:
            leaves[-1].grad = None

    assert asyncio.run(growth(step)) < 1.5


@pytest.mark.parametrize("seed", range(10))
def test_partial_sums_give_the_bits_of_summing_from_the_start(seed):
    rng, accumulator, parts = random.Random(seed), Leaf(np.zeros(3, np.float32)), {}
    if seed % 2:
        accumulator.replace(parts.setdefault(-1, np.full(3, 0.1, np.float32)))
    for ticket in sorted(range(150), key=lambda ticket: ticket + rng.expovariate(0.2)):
        part = parts[ticket] = np.float32([rng.gauss(0, 1) for _ in range(3)])
        ahead = accumulator.precompute(part) if rng.random() < 0.5 else None
        accumulator.add(top_level_key(ticket), part, ahead)
        if rng.random() < 0.3:
            assert accumulator.read().tobytes() == sum(map(parts.get, sorted(parts))).tobytes()
    assert len(accumulator._known) < 12
    accumulator.fold(100)
    assert accumulator.read().tobytes() == sum(map(parts.get, sorted(parts))).tobytes()
