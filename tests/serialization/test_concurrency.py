"""Saves and loads among other tasks, with a disk that is as slow as a test needs."""

import asyncio
import os
import secrets
import threading

import numpy as np
import pytest

import agrad as ag
from tests.support import chain, leaf, run_script, turns


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


class Hold:
    """Holds the first thread that calls it, until `release` is set."""

    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.entered, self.release = asyncio.Event(), threading.Event()
        self.thread = None

    def __call__(self, *args):
        if self.thread is None:
            self.thread = threading.current_thread()
            self.loop.call_soon_threadsafe(self.entered.set)
            assert self.release.wait(30)


@pytest.mark.parametrize(
    ("to_thread", "held"),
    [(ag.to_thread, "writing"), (asyncio.to_thread, "writing"), (ag.to_thread, "before")],
)
async def test_a_cancelled_save_does_not_replace_a_later_one(to_thread, held, path, monkeypatch):
    hold, ended = Hold(), asyncio.Event()
    monkeypatch.setattr(os, "fsync", hold)

    def save_first():
        if held == "before":
            hold()
        ag.save({"step": 1}, path)
        hold.loop.call_soon_threadsafe(ended.set)

    first = asyncio.create_task(to_thread(save_first))
    await hold.entered.wait()
    first.cancel()
    await asyncio.wait([first])
    await to_thread(ag.save, {"step": 2}, path)
    hold.release.set()
    await ended.wait()
    assert await ag.compute(ag.load, path) == {"step": 2}
    assert os.listdir(path.parent) == [path.name]


async def test_a_slow_disk_holds_no_worker_and_a_cancelled_save_is_finished(path, monkeypatch):
    ag.configure(workers=1)
    monkeypatch.setattr(os, "fsync", hold := Hold())
    save = asyncio.create_task(ag.compute(ag.save, {"step": 1}, path))
    await hold.entered.wait()
    await turns(50)
    await ag.compute(np.exp, leaf(np.ones(300_000)))
    save.cancel()
    await turns(50)
    assert not save.done()
    hold.release.set()
    with pytest.raises(asyncio.CancelledError):
        await save
    assert await ag.compute(ag.load, path) == {"step": 1}


async def test_tasks_interleave_alike_however_long_the_disk_takes(path, monkeypatch):
    async def order(delay):
        monkeypatch.setattr(os, "fsync", lambda _: threading.Event().wait(delay))
        events = []

        def save():
            ag.save({"w": np.ones(10)}, path)
            events.append("saved")

        def work():
            for _ in range(40):
                chain(leaf(1.0), 200)
                events.append("worked")

        await asyncio.gather(ag.compute(save), ag.compute(work))
        return events.index("saved")

    assert 0 < await order(0) == await order(0.2) < 40


def test_looking_up_save_and_load_imports_nothing():
    script = """
        import sys, agrad as ag
        before = len(sys.modules)
        ag.save, ag.load
        print(len(sys.modules) - before)
    """
    assert run_script(script).stdout == "0\n"


async def test_a_file_holds_a_plain_array_as_it_was_when_the_save_began(path, monkeypatch):
    hold, counts = Hold(), np.ones(2)
    monkeypatch.setattr(secrets, "token_hex", lambda length: hold() or "draft")
    saving = asyncio.create_task(ag.compute(ag.save, {"counts": counts}, path))
    await hold.entered.wait()
    counts[0] = 5
    hold.release.set()
    await saving
    assert (await ag.compute(ag.load, path))["counts"].tolist() == [1, 1]
