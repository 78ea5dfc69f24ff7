"""Who draws from which generator: threads, hooks, forks and interactive sessions."""

import asyncio
import contextvars
import os
import subprocess
import sys
import threading

import pytest

import agrad as ag
from agrad import nn
from tests.support import hooked, leaf, run_script, turns


def draw():
    return nn.generator().random()


def draws(seed, count):
    def run():
        nn.manual_seed(seed)
        return [draw() for _ in range(count)]

    return contextvars.Context().run(run)


@pytest.mark.parametrize("run", [ag.to_thread, ag.compute])
async def test_a_seed_and_a_restored_state_come_back_from_a_function(run):
    await run(nn.manual_seed, 5)
    state = nn.get_rng_state()
    first = draw()
    await run(nn.set_rng_state, state)
    assert [first, draw(), await run(draw)] == [draws(5, 1)[0], *draws(5, 2)]


async def test_an_abandoned_thread_and_its_task_share_no_generator():
    entered, release, loop, found = (
        asyncio.Event(),
        threading.Event(),
        asyncio.get_running_loop(),
        [],
    )

    def work():
        found.append(nn.generator())
        loop.call_soon_threadsafe(entered.set)
        release.wait(30)

    async def impatient():
        with pytest.raises(asyncio.CancelledError):
            await ag.to_thread(work)
        return nn.generator()

    nn.manual_seed(0)
    task = asyncio.create_task(impatient())
    await entered.wait()
    task.cancel()
    assert await task is not found[0]
    release.set()


async def test_threads_of_asyncio_have_generators_of_their_own():
    async def experiment():
        nn.manual_seed(0)
        found = await asyncio.gather(*(asyncio.to_thread(draw) for _ in range(4)))
        return set(found), draw()

    first = await experiment()
    assert (len(first[0]), first[1]) == (4, draws(0, 1)[0])
    assert await experiment() == first


def noisy_graph(found, delays=None):
    """Three hooks that draw, of which the last starts a call with a hook that draws."""

    def note(name):
        found.setdefault(name, []).append(draw())

    def act(name):
        if name == 2:
            with ag.enable_grad():
                hooked(leaf(1.0), lambda grad: note("nested")).backward_sync()
        note(name)

    def hook(name):
        async def later(grad):
            await turns(delays[name])
            act(name)

        return later if delays else lambda grad: act(name)

    return sum(hooked(leaf(1.0), hook(name)) for name in range(3))


def test_hooks_draw_by_their_place_whatever_the_driver_and_the_interleaving(run):
    def blocking():
        nn.manual_seed(0)
        found = {}
        for _ in range(2):
            noisy_graph(found).backward_sync()
        return found, draw()

    async def awaited(delays):
        nn.manual_seed(0)
        found = {}
        for _ in range(2):
            await noisy_graph(found, delays).backward()
        return found, draw()

    found, after = expected = blocking()
    assert (len({x for some in found.values() for x in some}), after) == (8, draws(0, 1)[0])
    for delays in (None, (0, 30, 60), (60, 30, 0)):
        assert run(awaited(delays)) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="no fork")
def test_forked_children_draw_alike_only_if_the_parent_was_seeded():
    result = run_script("""
        import os
        from agrad import nn

        for prepare in nn.generator, lambda: nn.manual_seed(0):
            prepare()
            for _ in range(2):
                if not os.fork():
                    print(nn.generator().random(), flush=True)
                    os._exit(0)
                os.wait()
    """)
    unseeded, other, *seeded = map(float, result.stdout.split())
    assert unseeded != other
    assert seeded == draws(0, 1) * 2


def test_the_inputs_of_the_asyncio_shell_draw_as_one_program():
    inputs = """
import agrad as ag; draw = lambda: print("drew", ag.nn.generator().random())
ag.nn.manual_seed(0)
draw()
await asyncio.sleep(0); draw()
await ag.to_thread(draw)
await asyncio.create_task(ag.compute(ag.nn.manual_seed, 1))
await ag.compute(draw)
await ag.compute(ag.nn.manual_seed, 0)
draw()
"""
    shell = [sys.executable, "-m", "asyncio"]
    environment = os.environ | {"PYTHON_BASIC_REPL": "1"}
    result = subprocess.run(
        shell, input=inputs, text=True, capture_output=True, env=environment, timeout=120
    )
    found = [float(part.split()[0]) for part in result.stdout.split("drew")[1:]]
    assert found == draws(0, 4) + draws(0, 1), result.stderr
