"""Random concurrent programs, and the check that they agree with the same calls run one by one."""

import asyncio
import contextlib
import functools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock

import numpy as np
import uvloop
from hypothesis import strategies as st

import agrad as ag
from agrad.engine.backward import flow
from agrad.graph import costs
from tests.support import bits, in_pool, other_tasks, turns

LEAVES = 3
FLAT = ["add", "multiply", "matmul", "tanh", "heavy", "heavy", "long", "hook", "function", "fail"]
DEEP = ["checkpoint", "nested", "nested grad", "callback"]


class Step(NamedTuple):
    kind: str
    number: int  # chooses its operands, its scale, and how many turns it waits
    body: tuple = ()


class Call(NamedTuple):
    body: tuple
    accumulates: bool
    cancel_at: int | None  # a loop turn


class Program(NamedTuple):
    calls: tuple
    workers: tuple  # for two runs
    uvloop: bool
    heavy_sums: bool
    seed: int


def bodies(depth):
    number = st.integers(0, 9999)
    step = st.builds(Step, st.sampled_from(FLAT), number)
    if depth:
        step = st.one_of(step, st.builds(Step, st.sampled_from(DEEP), number, bodies(depth - 1)))
    return st.lists(step, min_size=1, max_size=2 + 2 * depth).map(tuple)


calls = st.builds(
    Call,
    bodies(2),
    st.sampled_from([True, True, True, False]),
    st.integers(0, 399).map(lambda turn: turn if 0 < turn < 60 else None),
)
programs = st.builds(
    Program,
    st.lists(calls, min_size=1, max_size=4).map(tuple),
    st.tuples(st.integers(0, 8), st.integers(0, 8)),
    st.booleans(),
    st.booleans(),
    st.integers(0, 2**16),
)


class Injected(Exception):
    pass


class World:
    """One execution of a program: its leaves, and what happened.

    With `committed`, it is the oracle. Its hooks are plain, its calls block, no error is raised,
    and only the calls that committed in the real run write `.grad`.
    """

    def __init__(self, program, committed=None):
        rng = np.random.default_rng(program.seed)
        values = rng.uniform(-1, 1, (LEAVES, 3, 3)).astype(np.float32)
        self.leaves = [ag.tensor(value, requires_grad=True) for value in values]
        self.trunk = self.leaves[0] * self.leaves[1]  # a graph that all calls share
        self.is_oracle = committed is not None
        self.committed = committed if self.is_oracle else set()
        self.doomed, self.results, self.log = set(), {}, []

    def loss(self, body, path):
        return self.build(body, [*self.leaves, self.trunk], path).sum()

    def build(self, body, inputs, path):
        values = list(inputs)
        for index, step in enumerate(body):
            x, y = (values[-1 - step.number // k % len(values)] for k in (1, 11))
            scale = 0.3 + step.number % 17 / 10  # so that the order of a sum shows in its bits
            values.append(self.apply(step, x, y, (*path, index)) * scale)
        return sum(values[len(inputs) :])

    def apply(self, step, x, y, path):
        match step.kind:
            case "add" | "multiply" | "matmul":
                return np.tanh(getattr(np, step.kind)(x, y))
            case "tanh":
                return np.tanh(x)
            case "heavy":
                return in_pool(x, cost=costs.HEAVY * (1 + step.number % 5))
            case "long":
                return in_pool(x, cost=costs.LONG)
            case "checkpoint":  # y is closed over
                return ag.checkpoint(lambda x: self.build(step.body, [y, x], path), x)
        x = x * 1.0
        action = functools.partial(self.act if self.is_oracle else self.act_later, step, path)
        if step.kind == "function":
            return Twice.apply(x, action)
        if step.kind == "callback":
            x.register_hook(lambda grad: ag.queue_callback(lambda: action(grad)))
        else:
            x.register_hook(action)
        return x

    def act(self, step, path, grad):
        if step.kind == "fail" and step.number % 4 == 1:
            self.doomed.add(path[0])
        if step.body:
            with ag.enable_grad():
                self.call_now(self.loss(step.body, path), path, step.kind != "nested grad")
        return grad * 2

    async def act_later(self, step, path, grad):
        self.log.append(path)
        await turns(step.number % 7)
        if step.kind == "fail" and step.number % 4 == 1:
            raise Injected
        if step.body:
            with ag.enable_grad():
                call = self.call(self.loss(step.body, path), path, step.kind != "nested grad")
            await (asyncio.gather(call) if step.number % 2 else call)
        return grad * 2

    def call_now(self, loss, path, accumulates):
        if accumulates and path in self.committed:
            loss.backward_sync(retain_graph=True)
        else:
            grads = ag.grad_sync(loss, self.leaves, retain_graph=True, allow_unused=True)
            self.results[path] = [bits(grad) for grad in grads]

    async def call(self, loss, path, accumulates):
        if accumulates:
            # Callbacks may fail or be cancelled after the commit, so ask before them.
            loss.register_hook(lambda _: ag.queue_callback(lambda: self.committed.add(path)))
            await loss.backward(retain_graph=True)
        else:
            grads = await ag.grad(loss, self.leaves, retain_graph=True, allow_unused=True)
            self.results[path] = [bits(grad) for grad in grads]
        self.log.append((*path, "returned"))


class Twice(ag.Function):
    @staticmethod
    def forward(ctx, x, action):
        ctx.action = action
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        result = ctx.action(grad)
        if not asyncio.iscoroutine(result):
            return result, None
        result.close()

        async def later():
            return await ctx.action(grad), None

        return later()


@contextlib.contextmanager
def uneven_pool(seed):
    """Each job starts late, or is given time to end before the scheduler goes on, at random."""
    submit, rng, futures = ThreadPoolExecutor.submit, random.Random(seed), []

    def uneven(self, function, /, *args):
        delay = rng.choice([0, 0, 0.0001, 0.0005])
        futures.append(submit(self, lambda: (delay and time.sleep(delay), function(*args))))
        if not delay and rng.random() < 0.5:
            futures[-1].exception(60)
        return futures[-1]

    with mock.patch.object(ThreadPoolExecutor, "submit", uneven):
        yield
    for future in futures:
        future.result(60)


async def together(world, program):
    tasks = [
        asyncio.create_task(world.call(world.loss(call.body, (i,)), (i,), call.accumulates))
        for i, call in enumerate(program.calls)
    ]
    last = max(call.cancel_at or 0 for call in program.calls)
    for turn in range(1, last + 1):
        await asyncio.sleep(0)
        for task, call in zip(tasks, program.calls, strict=True):
            if call.cancel_at == turn:
                task.cancel()
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert not other_tasks(), "a task remains"
    return outcomes


def run_together(program, workers, seed):
    ag.configure(workers=workers)
    world = World(program)
    factory = uvloop.new_event_loop if program.uvloop else asyncio.new_event_loop
    with uneven_pool(seed), asyncio.Runner(loop_factory=factory) as runner:
        outcomes = runner.run(together(world, program))
    assert not ag.open_calls(), "a call remains"
    assert not any(leaf._accumulator().parts for leaf in world.leaves), "a held part remains"
    return world, outcomes


def check(program):
    threads = set(threading.enumerate())
    with contextlib.ExitStack() as stack:
        if program.heavy_sums:  # so that tiny arrays take the paths of large ones
            stack.enter_context(mock.patch.object(flow, "_LARGE", 1))
            stack.enter_context(mock.patch.object(costs, "ELEMENT", costs.HEAVY / 9))
        world, outcomes = run_together(program, program.workers[0], program.seed)
        check_against_oracle(program, world, outcomes)
        if all(call.cancel_at is None for call in program.calls):
            again, _ = run_together(program, program.workers[1], program.seed + 1)
            assert again.log == world.log, "the schedule differs between runs"

    ag.configure(workers=0)
    for thread in set(threading.enumerate()) - threads:
        thread.join(60)
        assert not thread.is_alive(), "a thread remains"


def check_against_oracle(program, world, outcomes):
    oracle = World(program, world.committed)
    for i, call in enumerate(program.calls):
        oracle.call_now(oracle.loss(call.body, (i,)), (i,), call.accumulates)

    for i, (call, outcome) in enumerate(zip(program.calls, outcomes, strict=True)):
        if isinstance(outcome, asyncio.CancelledError):
            assert call.cancel_at is not None, "a call was cancelled by another"
        elif i in oracle.doomed:
            assert isinstance(outcome, Injected), f"expected the injected error, got {outcome!r}"
        else:
            assert outcome is None, f"a sound call failed with {outcome!r}"
            assert ((i,) in world.committed) == call.accumulates
    for path, grads in world.results.items():
        assert grads == oracle.results[path], "the bits of grad() differ"
    for ours, theirs in zip(world.leaves, oracle.leaves, strict=True):
        assert bits(ours.grad) == bits(theirs.grad), "the bits of .grad differ"
