"""The profile, `open_calls` and debug mode know about `compute`."""

import asyncio
import threading
import time

import numpy as np
import pytest

import agrad as ag
from tests.support import Gate, chain, leaf, network, noise

pytestmark = pytest.mark.filterwarnings("ignore::agrad.DebugWarning")


@pytest.fixture
def may_block(no_blocking_calls):
    no_blocking_calls.deactivate()
    yield
    no_blocking_calls.activate()


def test_forward_jobs_are_in_the_profile_and_in_its_timeline():
    w = leaf(noise(0, 256, 256))
    with ag.profile() as profile:
        asyncio.run(ag.compute(network, w, 1))
    products = [event for event in profile.events if event.name == "matmul"]
    assert [(event.pooled, event.end > event.start) for event in products] == [(True, True)] * 2
    (axes,) = profile.timeline().axes
    assert products[0].thread in [label.get_text() for label in axes.get_yticklabels()]
    assert len(axes.collections[0].get_paths()) == len(profile.events)


async def test_open_calls_shows_its_line_and_the_call_that_it_waits_for():
    gate = Gate()

    def step():
        gate(leaf(1.0)).backward_sync()

    task = asyncio.ensure_future(ag.compute(step))
    await gate.entered.wait()
    computation, call = ag.open_calls()
    gate.open()
    await task
    assert (computation.kind, call.kind) == ("compute", "call")
    assert computation.waiting_for == (f"call {call.number}",)
    assert "gate(leaf(1.0)).backward_sync()" in computation.where


def sleeps():
    leaf(1.0) * 2
    time.sleep(0.3)


def computes_in_numpy():
    a, end = np.ones(1_000_000), time.perf_counter() + 0.3
    while np.sin(a).any() and time.perf_counter() < end:
        pass


@pytest.mark.parametrize(
    ("function", "line"), [(sleeps, "time.sleep(0.3)"), (computes_in_numpy, "np.sin(a)")]
)
def test_debug_mode_names_the_line_that_held_the_loop(function, line, may_block):
    with ag.debug() as debugger:
        asyncio.run(ag.compute(function))
    (report,) = debugger.reports
    assert line in report
    assert "held the event loop" in report


def test_debug_mode_names_a_lock_that_another_task_holds_across_an_op(may_block):
    lock = threading.Lock()

    def holder():
        with lock:
            chain(leaf(1.0), 300)

    def waiter():
        deadline = time.monotonic() + 30
        while not (lock.acquire(timeout=0.5) or debugger.reports or time.monotonic() > deadline):
            pass

    async def main():
        await asyncio.gather(ag.compute(holder), ag.compute(waiter))

    with ag.debug(slow=60, stalled=0.1) as debugger:
        asyncio.run(main())
    assert "lock.acquire(" in debugger.reports[0]
    assert "use an asyncio.Lock" in debugger.reports[0]


def test_debug_mode_is_silent_about_a_function_that_gives_way():
    with ag.debug(slow=5) as debugger:
        asyncio.run(ag.compute(lambda: network(leaf(noise(0, 256, 256)), 1).backward_sync()))
    assert debugger.reports == []
