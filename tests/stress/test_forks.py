"""Forks at random moments, while threads and tasks run heavy forwards, backwards and steps."""

import os

import pytest

from tests.stress.sizes import FULL
from tests.support import run_script

SCRIPT = """
    import asyncio, faulthandler, os, random, signal, sys, threading, time, warnings
    import uvloop, agrad as ag
    from tests.support import bits, leaf, network, noise

    warnings.simplefilter("ignore", DeprecationWarning)
    warnings.filterwarnings("ignore", "this step found no gradient")
    w, stop, rng = leaf(noise(0, 256, 256)), threading.Event(), random.Random(0)
    expected = bits(ag.grad_sync(network(w, 0), w)[0])

    def blocking():
        while not stop.is_set():
            network(w, 1).backward_sync()

    async def awaited(rows):
        while not stop.is_set():
            await network(w, 2, rows).backward()

    # Both weights get the same gradients, so they are equal unless half a step or commit shows.
    pair = [leaf(noise(0, 256, 256)) for _ in range(2)]
    optimizer = ag.optim.Adam(pair)

    def step():
        network((pair[0] + pair[1]) / 2, 3, 200).backward_sync(max_staleness=10**6)
        optimizer.step()

    async def computed():
        while not stop.is_set():
            await ag.compute(step)

    async def tasks():
        await asyncio.gather(awaited(30), awaited(3000), computed())

    def fork():
        if not (pid := os.fork()):
            signal.alarm(60)
            w.grad = None
            asyncio.run(network(w, 0).backward())
            same = bits(w.grad) == expected == bits(ag.grad_sync(network(w, 0), w)[0])
            asyncio.run(ag.compute(step))
            whole = bits(pair[0]) == bits(pair[1]) and pair[0].grad is None
            pair[0].sum().backward_sync(max_staleness=0)  # no step of the parent's is pending
            os._exit(0 if same and whole and not ag.open_calls() else 1)
        assert os.waitpid(pid, 0)[1] == 0

    async def main():
        busy = asyncio.gather(awaited(600), computed())
        for _ in range(int(sys.argv[1])):
            await asyncio.sleep(rng.random() / 50)
            fork()
        stop.set()
        await busy

    threads = [
        threading.Thread(target=blocking, daemon=True),
        threading.Thread(target=lambda: uvloop.run(tasks()), daemon=True),
    ]
    for thread in threads:
        thread.start()
    asyncio.run(main())
    for thread in threads:
        thread.join()
    print("no hang")
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_no_fork_hangs_the_parent_or_the_child():
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "2"}
    result = run_script(SCRIPT, 200 if FULL else 10, timeout=900 if FULL else 150, env=env)
    assert result.stdout == "no hang\n", result.stderr
