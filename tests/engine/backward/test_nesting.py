"""Calls inside calls."""

import asyncio
import sys
import threading

import pytest

import agrad as ag
from tests.support import Gate, hooked, leaf


def awaited_nest(levels, visit=lambda levels: None):
    async def hook(grad):
        visit(levels)
        if levels:
            with ag.enable_grad():
                await awaited_nest(levels - 1, visit).backward()

    return hooked(leaf(1.0), hook)


def blocking_nest(levels, visit=lambda levels: None):
    def hook(grad):
        visit(levels)
        if levels:
            with ag.enable_grad():
                blocking_nest(levels - 1, visit).backward_sync()

    return hooked(leaf(1.0), hook)


async def test_the_deepest_call_goes_first():
    order = []
    shallow = hooked(leaf(1.0), lambda grad: order.append("shallow"))
    await (shallow + awaited_nest(5, order.append)).backward()
    assert order == [5, 4, 3, 2, 1, 0, "shallow"]


async def test_awaited_nesting_costs_no_stack_and_no_threads():
    threads = set()
    levels = 2 * sys.getrecursionlimit()
    await awaited_nest(levels, lambda _: threads.add(threading.get_ident())).backward()
    assert threads == {threading.get_ident()}


async def test_calls_started_by_callbacks_cost_no_stack_either():
    left = iter(range(2 * sys.getrecursionlimit(), -1, -1))
    w = leaf(1.0)

    async def again():
        if next(left):
            with ag.enable_grad():
                await hooked(w, lambda grad: ag.queue_callback(again)).backward()

    await again()
    assert w.grad.item() == 2 * sys.getrecursionlimit()


def test_blocking_nesting_outlives_the_recursion_limit_and_leaves_no_thread():
    seen, threads = [], threading.active_count()
    blocking_nest(2000, seen.append).backward_sync()
    assert len(seen) == 2001
    assert threading.active_count() <= threads


async def test_a_fresh_thread_knows_that_it_holds_up_the_loop():
    def innermost(levels):
        if not levels:
            with ag.enable_grad():
                Gate()(leaf(1.0)).backward_sync()

    ag.configure(workers=0)
    with pytest.raises(RuntimeError, match="await"):
        await ag.to_thread(asyncio.run, blocking_nest_on_a_loop(innermost))


async def blocking_nest_on_a_loop(visit):
    blocking_nest(200, visit).backward_sync()


@pytest.mark.parametrize("driver", ["awaited", "blocking"])
def test_runaway_nesting_stops_with_a_short_clear_error(run, driver):
    ag.configure(max_depth=1500)
    with pytest.raises(RecursionError, match="more than 1500 deep") as caught:
        if driver == "awaited":
            run(awaited_nest(10**9).backward())
        else:
            blocking_nest(10**9).backward_sync()
    assert len(caught.traceback) < 30
    assert not ag.open_calls()


async def test_a_task_that_outlives_its_call_is_top_level_again():
    go, tasks = asyncio.Event(), []

    async def later():
        await go.wait()
        with ag.enable_grad():
            await (leaf(1.0) * 2).backward()

    with ag.profile() as trace:
        await hooked(leaf(1.0), lambda grad: tasks.append(asyncio.create_task(later()))).backward()
        go.set()
        await tasks[0]
    assert [(event.call, event.depth) for event in trace.events] == [(0, 0), (1, 0)]


async def test_a_nested_call_that_returned_stays_committed_when_its_parent_fails():
    outer, inner = leaf(1.0), leaf(1.0)

    async def hook(grad):
        with ag.enable_grad():
            await (inner * 3).backward()
        raise KeyError

    with pytest.raises(KeyError):
        await hooked(outer, hook).backward()
    assert (outer.grad, inner.grad.item()) == (None, 3)
