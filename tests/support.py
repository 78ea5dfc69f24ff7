"""What the engine's tests share: small graphs, and ways to hold a call at a chosen point."""

import asyncio
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np

import agrad as ag
from agrad.graph import costs
from agrad.primitives.op import primitive

ROOT = Path(__file__).parent.parent


def leaf(value):
    return ag.tensor(value, requires_grad=True)


def noise(seed, *shape):
    return (np.random.default_rng(seed).standard_normal(shape) / 8).astype(np.float32)


def bits(tensor):
    return None if tensor is None else tensor.numpy().tobytes()


def chain(x, length):
    for _ in range(length):
        x = x * 1.0
    return x


def network(w, seed, rows=600):
    """A loss whose products, with a 256 x 256 `w`, go to the pool."""
    return np.tanh(np.tanh(noise(seed, rows, 256) @ w) @ w).sum()


def hooked(x, hook):
    """`x`, through a node of its own that has this hook."""
    y = x * 1.0
    y.register_hook(hook)
    return y


def in_pool(x, action=lambda: None, cost=costs.HEAVY):
    """`x`, through a node that counts as heavy, and whose kernel calls `action()`."""
    return _in_pool(x, action, cost)


def _act(g, action):
    action()
    return g


_in_pool = primitive(
    "heavy", lambda x, action, cost: x.copy(), _act, cost=lambda cost: cost, holomorphic=False
)


def forward_in_pool(x, action=lambda: None, cost=costs.HEAVY):
    """`x`, through an op of this cost whose forward calls `action()`."""
    return _forward_in_pool(x, action, cost)


_forward_in_pool = primitive(
    "pooled", lambda x, action, cost: (action(), x + 0)[1], lambda g: g, cost=lambda cost: cost
)


def square_with(rule):
    class Square(ag.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return rule(g, *ctx.saved_tensors)

    return Square.apply


class Gate:
    """`gate(x)` is `x`, but backward stops there until `gate.open()`."""

    def __init__(self):
        self.entered, self._opened = asyncio.Event(), asyncio.Event()
        self.unwound = False

    def __call__(self, x):
        return hooked(x, self._wait)

    def open(self):
        self._opened.set()

    async def _wait(self, grad):
        self.entered.set()
        try:
            await self._opened.wait()
        finally:
            self.unwound = True


class PoolGate:
    """Like `Gate`, but what stops is a kernel on a worker. Make it on the running loop."""

    def __init__(self):
        self.entered, self._opened = asyncio.Event(), threading.Event()
        self._loop = asyncio.get_running_loop()

    def __call__(self, x, cost=costs.HEAVY):
        return in_pool(x, self._wait, cost)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._opened.set()

    def _wait(self):
        self._loop.call_soon_threadsafe(self.entered.set)
        assert self._opened.wait(60)


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


def other_tasks():
    return asyncio.all_tasks() - {asyncio.current_task()}


def run_script(source, *args, timeout=120, **options):
    """Run code in a fresh interpreter, which dumps its stacks if it hangs."""
    watchdog = f"import faulthandler; faulthandler.dump_traceback_later({timeout}, exit=True)\n"
    command = [sys.executable, "-c", watchdog + textwrap.dedent(source), *map(str, args)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=ROOT, timeout=timeout + 30, **options
    )
