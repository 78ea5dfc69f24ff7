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

import agrad as ag
from agrad.engine.backward import flow
from agrad.engine.drivers import jobs, low_priority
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
    computes: bool  # forward, backward and an optimiser step, all under `ag.compute`
    cancel_at: int | None  # a loop turn
    cancel_after: int | None  # under `compute`, so many steps of its forward


class Program(NamedTuple):
    calls: tuple
    workers: tuple  # for two runs
    uvloop: bool
    heavy_sums: bool
    short_slices: bool
    seed: int


def random_body(rng, depth):
    def step():
        if depth and rng.random() < 0.3:
            return Step(rng.choice(DEEP), rng.randrange(10_000), random_body(rng, depth - 1))
        return Step(rng.choice(FLAT), rng.randrange(10_000))

    return tuple(step() for _ in range(rng.randint(1, 2 + depth)))


def random_call(rng):
    body, computes = random_body(rng, 2), rng.random() < 0.4
    cancel_at = rng.randint(1, 59) if rng.random() < 0.1 else None
    cancel_after = rng.randint(0, len(body) + 2) if computes and rng.random() < 0.25 else None
    return Call(body, rng.random() < 0.75, computes, cancel_at, cancel_after)


def random_program(seed):
    rng = random.Random(seed)
    calls = tuple(random_call(rng) for _ in range(rng.randint(1, 4)))
    workers = rng.randint(0, 8), rng.randint(0, 8)
    return Program(calls, workers, rng.random() < 0.5, rng.random() < 0.3, rng.random() < 0.5, seed)


class Injected(Exception):
    pass


class World:
    """One execution of a program: its leaves, and what happened.

    With `committed`, it is the oracle. Its hooks are plain, its calls block, no error is raised,
    and only the calls that committed in the real run write `.grad`.

    Calls under `compute` also train one `weight` together. Which value each reads, and which
    gradients each step takes, depend on the schedule, so the oracle is told those.
    """

    def __init__(self, program, committed=None):
        rng = np.random.default_rng(program.seed)
        values = rng.uniform(-1, 1, (LEAVES, 3, 3)).astype(np.float32)
        self.leaves = [ag.tensor(value, requires_grad=True) for value in values]
        self.trunk = self.leaves[0] * self.leaves[1]  # a graph that all calls share
        self.is_oracle = committed is not None
        self.committed = committed if self.is_oracle else set()
        self.doomed, self.results, self.log = set(), {}, []
        self.weight = ag.tensor(values[0] + 2, requires_grad=True)
        self.optimizer = ag.optim.SGD([self.weight], lr=0.01, momentum=0.5)
        self.started = []  # top-level calls, in the order of their tickets
        self.read = {}  # by call, the weight that it saw
        self.steps = []  # for each, the calls that had committed before it
        self.countdowns = {}  # by call, the steps until it is cancelled, and its task

    def loss(self, body, path):
        return self.build(body, [*self.leaves, self.trunk], path).sum()

    def build(self, body, inputs, path):
        values = list(inputs)
        for index, step in enumerate(body):
            x, y = (values[-1 - step.number // k % len(values)] for k in (1, 11))
            self.count_down(path[0])
            scale = 0.3 + step.number % 17 / 10  # so that the order of a sum shows in its bits
            values.append(self.apply(step, x, y, (*path, index)) * scale)
        return sum(values[len(inputs) :])

    def count_down(self, number):
        """Have the call cancelled from outside, at whichever op next gives way."""
        if number in self.countdowns:
            left, task = self.countdowns.pop(number)
            if left:
                self.countdowns[number] = left - 1, task
            else:
                task.get_loop().call_soon(task.cancel)

    def train(self, call, number):
        """A plain training step, for `ag.compute`."""
        path, weight = (number,), self.weight * 1.0
        self.read[number] = weight.detach()
        loss = self.loss(call.body, path) * weight.sum()
        self.count_down(number)
        self.started.append(number)
        self.call_blocking(loss, path, call.accumulates)
        self.count_down(number)
        if self.weight.grad is not None:
            self.steps.append(set(self.committed))
            self.optimizer.step()
            self.log.append((number, "stepped"))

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
        accumulates = step.kind != "nested grad"

        def nested():
            with ag.enable_grad():
                self.call_blocking(self.loss(step.body, path), path, accumulates)

        if step.body and step.number % 3 == 0:
            await ag.compute(nested)
        elif step.body:
            with ag.enable_grad():
                call = self.call(self.loss(step.body, path), path, accumulates)
            await (asyncio.gather(call) if step.number % 2 else call)
        return grad * 2

    def call_now(self, loss, path, accumulates):
        if accumulates and path in self.committed:
            loss.backward_sync(retain_graph=True)
        else:
            grads = ag.grad_sync(loss, self.leaves, retain_graph=True, allow_unused=True)
            self.results[path] = [bits(grad) for grad in grads]

    def note_commit(self, loss, path):
        # Callbacks may fail or be cancelled after the commit, so ask before them.
        loss.register_hook(lambda _: ag.queue_callback(lambda: self.committed.add(path)))

    async def call(self, loss, path, accumulates):
        if len(path) == 1:
            self.started.append(path[0])
        if accumulates:
            self.note_commit(loss, path)
            await loss.backward(retain_graph=True)
        else:
            grads = await ag.grad(loss, self.leaves, retain_graph=True, allow_unused=True)
            self.results[path] = [bits(grad) for grad in grads]
        self.log.append((*path, "returned"))

    def call_blocking(self, loss, path, accumulates):
        options = {"retain_graph": True, "max_staleness": 4}
        if accumulates:
            self.note_commit(loss, path)
            loss.backward_sync(**options)
        else:
            grads = ag.grad_sync(loss, self.leaves, allow_unused=True, **options)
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


@contextlib.contextmanager
def deferring_at_random(seed):
    """None, some or all of the jobs under `compute` are deferred, whatever BLAS is doing."""
    rng = random.Random(seed)
    share = rng.choice([0, 0.5, 1])
    with (
        mock.patch.object(jobs, "_one_core_is_left", lambda: rng.random() < share),
        # So short that a shift often ends just as the next trip comes.
        mock.patch.object(low_priority, "_LINGER", rng.choice([0, 0.0001, 0.0005])),
        # Each program has a new worker. Its arrays are too small for BLAS's threads, which would
        # only spin, and make the tests take twice as long.
        mock.patch.object(low_priority, "_start_blas_threads", lambda: None),
    ):
        yield


async def together(world, program):
    def start(number, call):
        if not call.computes:
            loss = world.loss(call.body, (number,))
            return asyncio.create_task(world.call(loss, (number,), call.accumulates))
        task = asyncio.create_task(ag.compute(world.train, call, number))
        if call.cancel_after is not None:
            world.countdowns[number] = call.cancel_after, task
        return task

    tasks = [start(number, call) for number, call in enumerate(program.calls)]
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
    with (
        uneven_pool(seed),
        deferring_at_random(seed),
        asyncio.Runner(loop_factory=factory) as runner,
    ):
        outcomes = runner.run(together(world, program))
    assert not ag.open_calls(), "a call remains"
    leaves = [leaf._accumulator() for leaf in (*world.leaves, world.weight)]
    assert not any(leaf.parts for leaf in leaves), "a held part remains"
    assert not leaves[-1].pending_writes, "a step remains"
    return world, outcomes


def check(program):
    threads = set(threading.enumerate())
    with contextlib.ExitStack() as stack:
        if program.heavy_sums:  # so that tiny arrays take the paths of large ones
            stack.enter_context(mock.patch.object(flow, "_LARGE", 1))
            stack.enter_context(mock.patch.object(costs, "ELEMENT", costs.HEAVY / 9))
        if program.short_slices:  # so that `compute` gives way at every other op
            stack.enter_context(mock.patch.object(costs, "SLICE", 2 * costs.OP))
        world, outcomes = run_together(program, program.workers[0], program.seed)
        check_against_oracle(program, world, outcomes)
        # A cancellation comes from outside, and so may land before or after a job ends.
        if all(call.cancel_at is None is call.cancel_after for call in program.calls):
            again, _ = run_together(program, program.workers[1], program.seed + 1)
            assert again.log == world.log, "the schedule differs between runs"
            assert bits(again.weight) == bits(world.weight), "the weight differs between runs"

    ag.configure(workers=0)
    for thread in set(threading.enumerate()) - threads:
        thread.join(60)
        assert not thread.is_alive(), "a thread remains"


def check_against_oracle(program, world, outcomes):
    oracle = World(program, world.committed)
    weights = {i: ag.tensor(read, requires_grad=True) for i, read in world.read.items()}
    for i in world.started:
        call = program.calls[i]
        loss = oracle.loss(call.body, (i,))
        oracle.call_now(loss * weights[i].sum() if call.computes else loss, (i,), call.accumulates)

    for i, (call, outcome) in enumerate(zip(program.calls, outcomes, strict=True)):
        if isinstance(outcome, asyncio.CancelledError):
            assert (call.cancel_at, call.cancel_after) != (None, None), (
                "a call was cancelled by another"
            )
        elif i in oracle.doomed:
            assert isinstance(outcome, Injected), f"expected the injected error, got {outcome!r}"
        else:
            assert outcome is None, f"a sound call failed with {outcome!r}"
            assert ((i,) in world.committed) == call.accumulates
    for path, grads in world.results.items():
        assert grads == oracle.results[path], "the bits of grad() differ"
    for ours, theirs in zip(world.leaves, oracle.leaves, strict=True):
        assert bits(ours.grad) == bits(theirs.grad), "the bits of .grad differ"
    check_steps(world, oracle, {i: weights[i].grad for i in world.started if i in weights})


def check_steps(world, oracle, grads):
    """Each gradient is applied once, by the first step after its commit, cancelled or not."""

    def take(committed):
        taken = [grads.pop(i) for i in list(grads) if (i,) in committed]
        return sum(taken[1:], taken[0]) if taken else None

    history = [bits(oracle.weight)]
    for committed in world.steps:
        oracle.weight.grad = take(committed)
        oracle.optimizer.step()
        history.append(bits(oracle.weight))
    assert bits(world.weight) == history[-1], "the bits of the weight differ"
    assert bits(world.weight.grad) == bits(take(world.committed)), "the bits of .grad differ"
    assert all(bits(read) in history for read in world.read.values()), "half a step was seen"
