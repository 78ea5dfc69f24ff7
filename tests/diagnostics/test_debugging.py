"""Debug mode finds each kind of trouble unaided, and names the line."""

import asyncio
import ctypes
import os
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import agrad as ag
from tests.support import Gate, PoolGate, hooked, in_pool, leaf, run_script


def line_of(text):
    with open(__file__) as file:
        return next(n for n, line in enumerate(file, 1) if line.strip().startswith(text))


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


async def test_a_hook_that_holds_the_loop_is_named_once():
    def slow_hook(grad):
        spin(0.03)

    with pytest.warns(ag.DebugWarning, match="held the event loop") as seen, ag.debug(slow=0.02):
        for _ in range(2):
            await hooked(leaf(1.0), slow_hook).backward()
    assert [(w.filename, w.lineno) for w in seen] == [(__file__, line_of("def slow_hook"))]


@pytest.mark.skipif(
    sys.platform != "linux" or not getattr(sys, "_is_gil_enabled", lambda: True)(),
    reason="needs the C library's usleep, and a GIL",
)
def test_off_the_loop_only_holding_the_gil_is_reported():
    def sleeper(library):
        return hooked(leaf(1.0), lambda grad: library(None).usleep(500_000) and None)

    with ag.debug(slow=0.3) as debugger:
        sleeper(ctypes.CDLL).backward_sync()
        assert not debugger.reports
        with pytest.warns(ag.DebugWarning, match="held the GIL"):
            sleeper(ctypes.PyDLL).backward_sync()


async def test_a_blocking_call_on_a_running_loop_is_named():
    loss = leaf(1.0) * 2
    with pytest.warns(ag.DebugWarning, match=r"await t\.backward") as seen, ag.debug():
        loss.backward_sync()  # freezes the loop
    assert seen[0].lineno == line_of("loss.backward_sync()  # freezes")


@pytest.mark.parametrize("wrap", [lambda f, x: f(x), ag.checkpoint], ids=["plain", "checkpoint"])
async def test_only_the_first_node_that_gives_nan_or_inf_is_named_with_its_forward(wrap):
    def model(x):
        root = np.sqrt(x * 1.0)
        return (root * 2).sum()

    with pytest.warns(ag.DebugWarning, match="`sqrt` gave inf") as seen, ag.debug():
        await wrap(model, leaf([0.0, 1.0])).backward()
    assert [w.lineno for w in seen] == [line_of("root = np.sqrt")]


async def test_sound_code_gets_no_report_and_the_same_gradient():
    x, gate = leaf([0.0, 4.0]), Gate()
    gate.open()
    with ag.debug(slow=5, stalled=30) as debugger:
        await gate(np.where(x > 0, np.sqrt(x), 0)).sum().backward()
    assert (debugger.reports, x.grad.tolist()) == ([], [0, 0.25])


async def test_a_circular_wait_can_be_read_off_the_report():
    loop, a_done, b_done = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event()
    report = loop.create_future()

    async def hook_a(grad):
        await b_done.wait()

    async def hook_b(grad):
        await a_done.wait()

    def show(message, *details):
        loop.call_soon_threadsafe(lambda: report.done() or report.set_result(str(message)))

    with warnings.catch_warnings(action="always"), ag.debug(slow=5, stalled=0.05):
        warnings.showwarning = show
        calls = asyncio.gather(*(hooked(leaf(1.0), hook).backward() for hook in (hook_a, hook_b)))
        text = await report
        a_done.set()
        b_done.set()
        await calls
    for wait in ("await b_done.wait()", "await a_done.wait()"):
        assert f"{__file__}:{line_of(wait)} `{wait}`" in text


def test_a_plain_hook_that_hangs_is_reported_from_another_thread(caplog):
    released = threading.Event()

    def hang(grad):
        assert released.wait(60)

    caplog.handler.addFilter(lambda record: released.set() or True)
    with ag.debug(slow=5, stalled=0.05) as debugger:  # warnings are errors here, so it logs
        hooked(leaf(1.0), hang).backward_sync()
    assert "`assert released.wait(60)`" in debugger.reports[0]


async def test_open_calls_shows_nesting_checkpoints_and_the_pool_without_debug_mode():
    gate = Gate()

    async def nested(grad):
        with ag.enable_grad():
            await ag.checkpoint(gate, leaf(1.0)).backward()

    with PoolGate() as pool:
        call = asyncio.ensure_future((hooked(leaf(1.0), nested) + pool(leaf(1.0))).backward())
        await pool.entered.wait()
        await gate.entered.wait()
        top, middle = ag.open_calls()
    gate.open()
    await call

    assert (middle.depth, middle.parent) == (1, top.number)
    assert "a kernel of `heavy`" in top.waiting_for
    assert f"which waits for call {middle.number}" in str(top)
    assert "await ag.checkpoint(gate" in middle.where
    assert "await self._opened.wait()" in str(middle)
    assert not ag.open_calls()


def test_the_environment_variable_covers_every_thread():
    source = """
        import threading, numpy as np, agrad as ag
        x = ag.tensor(0.0, requires_grad=True)
        threading.Thread(target=lambda: np.sqrt(x).backward_sync()).start()
    """
    on, off = (run_script(source, env={**os.environ, "AGRAD_DEBUG": flag}) for flag in "10")
    assert "DebugWarning: the backward of `sqrt` gave inf" in on.stderr
    assert not off.stderr


async def test_a_frozen_loop_is_reported_although_its_call_has_a_finished_job():
    def stuck(grad):
        while not debugger.reports:
            spin(0.001)

    with ag.debug(stalled=0.05, slow=100) as debugger:
        await (hooked(leaf(1.0), stuck) + in_pool(leaf(1.0))).backward()
    assert "no progress" in debugger.reports[0]
