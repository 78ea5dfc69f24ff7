"""The same gradients, the same `.grad` and the same schedule, whatever the timing."""

import asyncio
import itertools
import warnings

import numpy as np
import pytest

import agrad as ag
from agrad.engine.backward import plan
from agrad.graph import costs
from agrad.graph.partial_sums import add_in_order
from tests.support import Gate, bits, chain, hooked, in_pool, leaf, network, noise, turns

CANCELLING = (1e16, 1.0, -1e16, 1.0)  # only this order of addition gives 1


@pytest.mark.parametrize("workers", [0, 1, 2, 8])
async def test_concurrent_calls_leave_the_bits_of_blocking_calls_in_turn(workers):
    w, reference = leaf(noise(0, 256, 256)), leaf(noise(0, 256, 256))
    sizes = [600, 2, 300, 900]
    for seed, rows in enumerate(sizes):
        await ag.to_thread(network(reference, seed, rows).backward_sync)

    ag.configure(workers=workers)
    await asyncio.gather(*(network(w, seed, rows).backward() for seed, rows in enumerate(sizes)))

    assert bits(w.grad) == bits(reference.grad)


@pytest.mark.parametrize("size", [1, 250_000], ids=["small", "summed in the pool"])
async def test_gradients_that_meet_at_a_node_are_summed_in_plan_order(size):
    for order in itertools.permutations(range(4)):
        w, gates = leaf(np.ones(size)), [Gate() for _ in CANCELLING]
        branches = [gate(w * scale).sum() for gate, scale in zip(gates, CANCELLING, strict=True)]
        call = asyncio.ensure_future(ag.backward(branches[::-1]))
        for index in order:
            await gates[index].entered.wait()
            gates[index].open()
            await turns(4)
        await call
        assert (w.grad.numpy() == 1).all()


@pytest.mark.parametrize("size", [1, 250_000], ids=["small", "summed in the pool"])
async def test_grad_is_summed_in_the_order_in_which_calls_started(size):
    for order in itertools.permutations(range(4)):
        w, gates = leaf(np.ones(size)), [Gate() for _ in CANCELLING]
        losses = [gate((w * scale).sum()) for gate, scale in zip(gates, CANCELLING, strict=True)]
        calls = [asyncio.ensure_future(loss.backward()) for loss in losses]
        for index in order:
            gates[index].open()
            await calls[index]
            assert w.grad is not None  # and reading it does not fix the order
        assert (w.grad.numpy() == 1).all()


async def test_callbacks_run_in_plan_order_however_long_their_hooks_waited():
    ran = []

    def queues(name, wait):
        async def hook(grad):
            await turns(wait)
            ag.queue_callback(lambda: ran.append(name))

        return hook

    w = leaf(1.0)
    await (hooked(w, queues("left", 0)) + hooked(w, queues("right", 10))).backward()
    assert ran == ["right", "left"]


async def test_past_the_cap_parts_are_added_as_they_arrive_with_one_warning():
    ag.configure(max_held_bytes=30_000)
    w, gate = leaf(np.zeros(1000)), Gate()
    earlier = asyncio.ensure_future(gate(w).sum().backward())
    await gate.entered.wait()

    with warnings.catch_warnings(record=True, action="always") as seen:
        for _ in range(20):
            await (w * 2).sum().backward()
            assert len(w._accumulator().parts) <= 3
    gate.open()
    await earlier

    assert [warning.category for warning in seen] == [ag.GradientOrderWarning]
    assert (w.grad.numpy() == 41).all()


async def test_a_lone_call_holds_nothing_however_low_the_cap():
    ag.configure(max_held_bytes=0)
    w = leaf(np.zeros(1000))
    await w.sum().backward()
    assert not w._accumulator().parts


async def test_a_later_call_frees_a_shared_graph_only_once_an_earlier_one_has_planned():
    w = leaf(3.0)
    trunk = w * w
    await asyncio.gather(chain(trunk, 5000).backward(retain_graph=True), (trunk * 2).backward())
    assert w.grad.item() == 18
    with pytest.raises(ag.GraphFreedError):
        await trunk.backward()


async def schedule(pause):
    w = leaf(np.ones(2))

    async def nested(grad):
        with ag.enable_grad():
            await asyncio.gather(in_pool(w * 2, pause).sum().backward())

    async def train(task):
        for _ in range(3):
            x = in_pool(hooked(in_pool(w, pause), nested), pause, costs.HEAVY * (3 - task))
            await chain(x, 150 * task).sum().backward()

    with ag.profile() as trace:
        await asyncio.gather(*map(train, range(3)))
    return [(event.call, event.depth, event.name) for event in trace.events]


async def test_the_schedule_is_the_same_whatever_the_pool_does():
    rng, schedules = np.random.default_rng(0), []
    for workers in (0, 1, 2, 8, 8):
        ag.configure(workers=workers)
        schedules.append(await schedule(lambda: sum(range(rng.integers(100_000)))))

    assert all(other == schedules[0] for other in schedules)
    calls = [call for call, depth, _ in schedules[0] if not depth]
    assert calls != sorted(calls), "the calls ran one after another"


@pytest.mark.parametrize("rows", [1, 300_000], ids=["inline", "in the pool"])
async def test_the_callers_errstate_does_not_reach_the_rules(rows):
    x = leaf(np.zeros(rows))
    loss = np.sqrt(x).sum()
    with np.errstate(all="raise"):
        await loss.backward()
    assert np.isposinf(x.grad.numpy()).all()


def test_a_plan_that_moves_its_tables_midway_gives_the_same_gradient(monkeypatch):
    monkeypatch.setattr(plan, "_LARGE", 100)
    w = leaf(1.0)
    sum(w * float(n) for n in range(10_000)).backward_sync()
    assert w.grad.item() == sum(range(10_000))


def test_a_sum_has_one_memory_order_however_its_terms_are_batched():
    a, b, c = noise(0, 4, 4).T, noise(1, 4, 4).T, noise(2, 4, 4)
    assert add_in_order([a, b, c]).strides == add_in_order([add_in_order([a, b]), c]).strides
