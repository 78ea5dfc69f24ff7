"""Nothing waits for what it need not, and nothing is left hanging."""

import asyncio
import gc
import inspect
import itertools
import signal
import sys
import warnings

import numpy as np
import pytest
import uvloop

import agrad as ag
from agrad.errors import is_library_file
from agrad.graph import costs
from tests.support import (
    Gate,
    PoolGate,
    chain,
    hooked,
    in_pool,
    leaf,
    other_tasks,
    run_script,
    turns,
)


async def test_a_call_may_wait_for_a_later_call_on_the_same_leaf():
    w, gate = leaf(1.0), Gate()
    earlier = asyncio.ensure_future(gate(w * 2).backward())
    await gate.entered.wait()
    await (w * 3).backward()
    assert w.grad.item() == 3
    gate.open()
    await earlier
    assert w.grad.item() == 5


async def test_a_short_call_overtakes_a_long_one():
    w = leaf(1.0)
    long = asyncio.ensure_future(chain(w, 20_000).backward())
    await turns(1)
    await (w * 2).backward()
    assert not long.done()
    await long


async def test_the_loop_turns_during_planning_and_during_light_nodes():
    beats, at_first_node = 0, []
    loss = hooked(chain(leaf(1.0), 10_000), lambda grad: at_first_node.append(beats))
    call = asyncio.ensure_future(loss.backward())
    while not call.done():
        await turns(1)
        beats += 1
    assert at_first_node[0] >= 10
    assert beats - at_first_node[0] >= 30


async def test_light_and_short_calls_pass_a_long_kernel_that_is_stuck():
    ag.configure(workers=2)
    w = leaf(1.0)
    with PoolGate() as gate:
        stuck = [asyncio.ensure_future(gate(w, costs.LONG).backward()) for _ in range(3)]
        await gate.entered.wait()
        await turns(40)
        for _ in range(50):
            await in_pool(chain(w, 200)).backward()
        assert w.grad.item() == 50
    await asyncio.gather(*stuck)


async def test_a_short_call_passes_the_short_kernels_of_a_long_call():
    ag.configure(workers=2)
    w = leaf(1.0)
    with PoolGate() as gate:
        stuck = asyncio.ensure_future(in_pool(gate(w), cost=costs.LONG).backward())
        await gate.entered.wait()
        await turns(40)
        await in_pool(w).backward()
        assert w.grad.item() == 1
    await stuck


async def test_a_new_call_on_every_turn_does_not_starve_a_heavy_one():
    w, others = leaf(1.0), []
    heavy = asyncio.ensure_future(in_pool(in_pool(w)).backward())
    while not heavy.done():
        others.append(asyncio.ensure_future((w * 1).backward()))
        await turns(1)
    await asyncio.gather(*others)
    assert w.grad.item() == len(others) + 1


@pytest.mark.parametrize("wrap", [lambda f, x: f(x), ag.checkpoint], ids=["plain", "checkpoints"])
def test_async_hooks_of_one_call_overlap_under_both_drivers(run, wrap):
    def loss(w):
        both = asyncio.Barrier(2)

        async def meet(grad):
            await both.wait()

        return sum(wrap(lambda x: hooked(x, meet), w * scale) for scale in (2, 3))

    w = leaf(1.0)
    run(loss(w).backward())
    loss(w).backward_sync()
    assert w.grad.item() == 10


async def test_a_blocking_call_on_a_running_loop_refuses_async_hooks_and_writes_nothing():
    w = leaf(1.0)
    with pytest.raises(RuntimeError, match=r"await t\.backward"):
        (Gate()(w) + w).backward_sync()

    async def afterwards(tensor):
        pass

    w.register_post_accumulate_grad_hook(afterwards)
    with pytest.raises(RuntimeError, match=r"post-accumulate hook is async"):
        (w * 2).backward_sync()
    assert w.grad is None


@pytest.mark.parametrize("after", [1, 2, 3, 30])
async def test_the_scheduler_is_replaced_if_someone_cancels_it(after):
    w = leaf(1.0)
    call = asyncio.ensure_future(in_pool(chain(w, 8000)).backward())
    await turns(after)
    (scheduler,) = other_tasks() - {call}
    scheduler.cancel()
    await call
    assert w.grad.item() == 1


async def test_the_pool_may_be_resized_while_it_works():
    w = leaf(1.0)
    with PoolGate() as gate:
        calls = [asyncio.ensure_future(gate(in_pool(w)).backward()) for _ in range(4)]
        await gate.entered.wait()
        ag.configure(workers=0)
    await asyncio.gather(*calls)
    assert w.grad.item() == 4


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_a_call_on_a_closed_loop_holds_up_no_part_and_no_freeing(new_loop):
    w, loop = leaf(1.0), new_loop()
    task = loop.create_task(chain(w, 20_000).backward())
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()

    loss = w * w
    loss.backward_sync()
    assert not w._accumulator().parts
    with pytest.raises(ag.GraphFreedError):
        loss.backward_sync()
    assert not ag.open_calls()
    with warnings.catch_warnings(action="ignore"):  # asyncio's, about tasks that never ended
        asyncio.run((w * 3).backward())
        del task, loop
        gc.collect()
    assert w.grad.item() == 5


def test_the_interpreter_exits_with_jobs_queued_and_can_run_a_call_at_exit():
    result = run_script("""
        import asyncio, atexit, threading, numpy as np, agrad as ag
        from tests.support import in_pool, leaf, network, noise

        async def forever():
            w = leaf(noise(0, 256, 256))
            while True:
                await asyncio.gather(*(network(w, seed).backward() for seed in range(4)))
                started.set()

        def at_exit():
            w = leaf(2.0)
            asyncio.run(in_pool(w * w).backward())
            print(w.grad.item())

        started = threading.Event()
        threading.Thread(target=asyncio.run, args=(forever(),), daemon=True).start()
        started.wait()
        atexit.register(at_exit)
    """)
    assert (result.returncode, result.stdout) == (0, "4.0\n"), result.stderr


CTRL_C = """
    import asyncio, signal, sys, threading, uvloop, agrad as ag
    from tests.support import hooked, in_pool, leaf

    ran, stopped = [], threading.Event()

    def kernel():
        ran.append(None)
        if len(ran) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            if threading.current_thread() is not threading.main_thread():
                stopped.wait(0.5)

    async def nothing(grad):
        pass

    async def in_thread():
        # This gives the loop a wake-up pipe. Without one, asyncio sleeps through a signal that
        # comes just as it begins to wait.
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, print)
        await ag.to_thread(loss.backward_sync)

    def nest(levels):
        def hook(grad):
            with ag.enable_grad():
                nest(levels - 1).backward_sync()
        return hooked(leaf(1.0), hook) if levels else loss

    w = loss = leaf(1.0)
    for _ in range(100):
        loss = in_pool(loss, kernel)
    loss = loss + w
    try:
        match sys.argv[1]:
            case "blocking": loss.backward_sync()
            case "blocking, on its own loop": hooked(loss, nothing).backward_sync()
            case "blocking, deeply nested": nest(300).backward_sync()
            case "asyncio": asyncio.run(loss.backward())
            case "uvloop": uvloop.run(loss.backward())
            case "to_thread": asyncio.run(in_thread())
    except KeyboardInterrupt:
        stopped.set()
        for thread in threading.enumerate():
            if "AnyIO" in thread.name:
                thread.join()
        print(len(ran), w.grad, ag.open_calls())
    (w * 2).backward_sync()
    print(w.grad.item())
"""


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize(
    "driver",
    [
        "blocking",
        "blocking, on its own loop",
        "blocking, deeply nested",
        "asyncio",
        "uvloop",
        "to_thread",
    ],
)
def test_ctrl_c_stops_a_call_within_one_kernel_and_writes_nothing(driver):
    result = run_script(CTRL_C, driver)
    assert result.stdout == "3 None []\n2.0\n", result.stderr


def test_ctrl_c_in_the_middle_of_a_commit_writes_nothing(monkeypatch):
    leaves = [leaf(np.ones(2)) for _ in range(3)]
    add, count = type(leaves[0]._accumulator()).add, iter(range(3))

    def interrupted(self, *args):
        if next(count) == 2:
            raise KeyboardInterrupt
        add(self, *args)

    monkeypatch.setattr(type(leaves[0]._accumulator()), "add", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sum(leaves).sum().backward_sync()
    assert [x.grad for x in leaves] == [None] * 3


def test_ctrl_c_on_entering_any_function_leaves_no_call_open_and_no_gradient_torn():
    def interrupted_at(moment):
        a, b, entries = leaf(1.0), leaf(1.0), itertools.count()
        loss = ag.checkpoint(lambda x: hooked(x, lambda grad: grad) + b, a)

        def interrupt(frame, event, arg):
            code = frame.f_code
            ours = is_library_file(code.co_filename) and not code.co_flags & inspect.CO_GENERATOR
            if event == "call" and ours and next(entries) == moment:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            loss.backward_sync()
        except KeyboardInterrupt:
            assert not ag.open_calls()
            assert (a.grad is None) == (b.grad is None)
            return True
        finally:
            sys.setprofile(None)
        return False

    assert len(list(itertools.takewhile(interrupted_at, itertools.count()))) > 100
