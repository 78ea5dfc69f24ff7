"""Threads and loops share tensors, and a fork may come at any moment."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import agrad as ag
from tests.support import leaf, run_script

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def in_threads(count, work):
    start, interval = threading.Barrier(count), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(lambda index: (start.wait(), work(index))[1], range(count)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("size", [10, 250_000])
def test_threads_and_loops_lose_no_gradient(run, size):
    w = leaf(np.zeros(size))

    async def awaited():
        for _ in range(20):
            await (w * 1).sum().backward()

    def work(index):
        if index % 2:
            return run(awaited())
        for _ in range(20):
            (w * 1).sum().backward_sync()

    in_threads(6, work)
    assert (w.grad.numpy() == 120).all()


def test_threads_lose_no_update_to_a_weight():
    w = leaf(np.zeros(2000))

    @ag.no_grad()
    def work(index):
        nonlocal w
        for _ in range(100):
            w += 1
            w[:5] += 1

    in_threads(4, work)
    assert w.numpy()[[0, -1]].tolist() == [800, 400]


def test_take_grads_sees_each_call_whole_and_exactly_once():
    a, b = leaf(1.0), leaf(1.0)

    def work(index):
        total = 0
        for _ in range(100):
            (a + b).backward_sync()
            grads = [0 if grad is None else grad.item() for grad in ag.take_grads([a, b])]
            assert grads[0] == grads[1]
            total += grads[0]
        return total

    assert sum(in_threads(4, work)) == 400


@needs_fork
def test_a_child_forked_inside_a_hook_starts_afresh():
    result = run_script("""
        import asyncio, os, warnings, agrad as ag
        from tests.support import hooked, in_pool, leaf
        warnings.simplefilter("ignore", DeprecationWarning)
        w = leaf(2.0)

        def fork(grad):
            if not (pid := os.fork()):
                with w.mutable_grad(), ag.profile() as trace:
                    asyncio.run(in_pool(w * w).backward())
                print(w.grad.item(), trace.events[0].depth, ag.open_calls(), flush=True)
                os._exit(0)
            os.waitpid(pid, 0)

        with w.mutable_grad():
            asyncio.run(in_pool(hooked(w * 3, fork)).backward())
        print(w.grad.item())
    """)
    assert result.stdout == "4.0 0 []\n3.0\n", result.stderr


def test_cancelling_imports_nothing_that_a_fork_could_leave_half_loaded():
    result = run_script("""
        import asyncio, sys
        from tests.support import Gate, leaf

        async def main():
            gate = Gate()
            call = asyncio.ensure_future(gate(leaf(1.0)).backward())
            await gate.entered.wait()
            before = set(sys.modules)
            call.cancel()
            await asyncio.wait([call])
            print(gate.unwound, set(sys.modules) - before)

        asyncio.run(main())
    """)
    assert result.stdout == "True set()\n", result.stderr
