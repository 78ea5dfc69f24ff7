"""Every async test runs on each kind of loop, and fails if agrad blocks that loop."""

import asyncio
import dataclasses
import gc
import sys

import pytest
import uvloop
from blockbuster import blockbuster_ctx
from hypothesis import HealthCheck, settings

import agrad as ag
from agrad.engine.settings import SETTINGS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def eager_loop():
    loop = asyncio.new_event_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    return loop


LOOPS = {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}
if sys.version_info >= (3, 12):
    LOOPS["eager"] = eager_loop


def pytest_asyncio_loop_factories(config, item):
    return LOOPS


@pytest.fixture(params=LOOPS)
def run(request):
    """`asyncio.run` on each kind of loop, for a test that needs several loops or none at first."""

    def run(coroutine):
        with asyncio.Runner(loop_factory=LOOPS[request.param]) as runner:
            return runner.run(coroutine)

    return run


@pytest.fixture(autouse=True, scope="session")
def no_blocking_calls():
    with blockbuster_ctx(scanned_modules=["agrad"]) as watcher:
        # The locks inside ThreadPoolExecutor.submit and the pool's own are held for microseconds.
        for name in ("threading.Lock.acquire", "threading.Lock.acquire_lock"):
            if name in watcher.functions:
                watcher.functions[name].can_block_in("agrad/engine/drivers/pool.py", "_submit")
                watcher.functions[name].can_block_in(
                    "agrad/engine/drivers/low_priority.py", "submit"
                )
                # Whoever makes a blocking call on a loop has asked for this.
                watcher.functions[name].can_block_in("agrad/engine/drivers/blocking.py", "run")
                # A heavy forward in plain code holds the loop anyway, and workers only shorten it.
                watcher.functions[name].can_block_in("agrad/engine/drivers/pieces.py", "run")
        for function in watcher.functions.values():  # tests/native shows when this is on the loop
            function.can_block_in("agrad/native/__init__.py", "_load")
        yield watcher


@pytest.fixture(autouse=True)
def default_settings():
    before = dataclasses.asdict(SETTINGS)
    yield
    ag.configure(**before)


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()
