"""`compute` runs a plain function as part of its caller, and gives way at its ops."""

import asyncio
import contextlib
import contextvars
import gc
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import greenlet
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import trio
import uvloop

import agrad as ag
from agrad import nn
from agrad.engine.drivers import jobs, scheduler
from agrad.graph import costs
from agrad.graph.kernels import run_unscheduled, uncancelled
from tests.support import (
    Gate,
    PoolGate,
    bits,
    chain,
    forward_in_pool,
    hooked,
    in_pool,
    leaf,
    network,
    noise,
    other_tasks,
    turns,
)

SLICEFUL = costs.SLICE // costs.OP + 1  # light ops


def light(x):
    return chain(x, SLICEFUL)


def heavy(x):
    return forward_in_pool(x)


async def test_context_variables_seeds_and_grad_mode_go_in_and_come_out():
    variable, task = contextvars.ContextVar("variable"), asyncio.current_task()

    def function(x, *, suffix):
        heavy(light(x))
        variable.set(variable.get() + suffix)
        nn.manual_seed(7)
        return ag.is_grad_enabled(), asyncio.current_task()

    variable.set("in")
    with ag.no_grad():
        assert await ag.compute(function, leaf(1.0), suffix=" and out") == (False, task)
    drawn = nn.generator().random()
    nn.manual_seed(7)
    assert (variable.get(), drawn) == ("in and out", nn.generator().random())


async def test_a_block_that_it_leaves_open_stays_open():
    with contextlib.ExitStack() as stack:
        await ag.compute(stack.enter_context, ag.no_grad())
        assert not ag.is_grad_enabled()
    assert ag.is_grad_enabled()


async def test_each_task_keeps_its_own_mode_while_they_interleave():
    order = []

    def function(recording):
        with ag.enable_grad() if recording else ag.no_grad():
            for _ in range(3):
                order.append(heavy(light(leaf(1.0))).requires_grad)

    await asyncio.gather(ag.compute(function, True), ag.compute(function, False))
    assert sorted(order) == [False] * 3 + [True] * 3
    assert order[:3] != [True] * 3


async def test_a_heavy_op_runs_on_a_worker_and_its_error_is_the_functions_to_catch():
    def fail():
        raise KeyError(threading.current_thread().name)

    def function():
        with pytest.raises(KeyError, match="agrad"):
            forward_in_pool(leaf(1.0), fail)
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            np.log(ag.tensor(np.zeros(500_000)))
        return heavy(leaf(2.0)).item()

    assert await ag.compute(function) == 2
    with pytest.raises(KeyError):
        await ag.compute(forward_in_pool, leaf(1.0), fail)
    assert not ag.open_calls()


async def test_an_op_saves_the_values_that_it_read_although_another_task_then_writes():
    a, b = leaf(noise(0, 400, 400)), leaf(noise(1, 400, 400))
    (expected,) = ag.grad_sync(np.einsum("ij,jk->ik", a, b).sum(), a)
    task = asyncio.ensure_future(ag.compute(np.einsum, "ij,jk->ik", a, b))
    while not any("kernel" in str(call) for call in ag.open_calls()):  # noqa: ASYNC110
        await asyncio.sleep(0)
    with ag.no_grad():
        b.assign(0)
    (found,) = await ag.grad((await task).sum(), a, max_staleness=1)
    assert bits(found) == bits(expected)


def blocking_call(x):
    (x * 1.0).backward_sync()


@pytest.mark.parametrize("work", [light, heavy, blocking_call])
@pytest.mark.parametrize("library", ["asyncio", "anyio"])
async def test_cancelling_raises_at_an_op_and_the_function_ends_first(work, library):
    started, log = asyncio.Event(), []

    def forever():
        try:
            while True:
                started.set()
                work(leaf(1.0))
        finally:
            log.append((leaf(2.0) * 2).item())

    if library == "asyncio":
        task = asyncio.ensure_future(ag.compute(forever))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    else:
        async with anyio.create_task_group() as group:
            group.start_soon(ag.compute, forever)
            await started.wait()
            group.cancel_scope.cancel()
    assert (log, ag.open_calls(), other_tasks()) == ([4], [], set())


async def test_cancelled_before_its_first_slice_the_function_never_starts():
    calls = []
    task = asyncio.ensure_future(ag.compute(calls.append, None))
    await turns(0 if ag.open_calls() else 1)  # an eager task has begun already
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), calls, ag.open_calls()) == (True, [], [])


async def test_a_function_that_catches_a_cancellation_can_go_on():
    gate, w = Gate(), leaf(1.0)

    def function():
        with pytest.raises(asyncio.CancelledError):
            (gate(w) + w).backward_sync()
        heavy(light(w * 3)).backward_sync()

    task = asyncio.ensure_future(ag.compute(function))
    await gate.entered.wait()
    task.cancel()
    await task
    assert (w.grad.item(), gate.unwound) == (3, True)


@pytest.mark.parametrize("work", [light, heavy])
@pytest.mark.parametrize("library", ["asyncio", "anyio"])
async def test_an_uncancelled_block_ends_before_the_cancellation_is_raised(work, library):
    log, loop = [], asyncio.get_running_loop()

    def function(cancel):
        with uncancelled():
            loop.call_soon(cancel)
            with uncancelled():
                log.append(work(work(leaf(1.0))).item())
            log.append(work(leaf(2.0)).item())
        log.append(work(work(leaf(3.0))).item())

    async def cancelled():
        if library == "asyncio":
            with pytest.raises(asyncio.CancelledError):
                await ag.compute(function, asyncio.current_task().cancel)
        else:
            with anyio.CancelScope() as scope:
                await ag.compute(function, scope.cancel)
            assert scope.cancelled_caught

    await asyncio.ensure_future(cancelled())
    assert log == [1, 2]


async def test_what_is_not_a_plain_function_is_refused_with_the_way_that_works():
    async def step():
        pass

    for given in (step, step()):
        with pytest.raises(TypeError, match=r"await function\(\)"):
            await ag.compute(given)
    with pytest.raises(TypeError, match="backward_sync"):
        await ag.compute(lambda: leaf(1.0).backward())
    with pytest.raises(TypeError, match=r"ag\.compute\(model, x\)"):
        await ag.compute(leaf(1.0))
    assert not ag.open_calls()


def test_trio_is_refused_with_the_way_that_works():
    with pytest.raises(RuntimeError, match=r"ag\.to_thread"):
        trio.run(ag.compute, print)


SOLVERS = {  # each finds k
    "minimize": lambda k, f: scipy.optimize.minimize(lambda x: f((x[0] - k) ** 2), [0.0]).x[0],
    "L-BFGS-B": lambda k, f: scipy.optimize.minimize(
        lambda x: f((x[0] - k) ** 2), [0.0], method="L-BFGS-B"
    ).x[0],
    "solve_ivp": lambda k, f: scipy.integrate.solve_ivp(lambda t, y: [f(k)], [0, 1], [0]).y[0, -1],
    "LSODA": lambda k, f: scipy.integrate.solve_ivp(
        lambda t, y: [f(k)], [0, 1], [0], method="LSODA"
    ).y[0, -1],
    "odeint": lambda k, f: scipy.integrate.odeint(lambda y, t: f(k), [0.0], [0, 1])[1, 0],
    "quad": lambda k, f: scipy.integrate.quad(lambda x: f(k), 0, 1)[0],
    "fsolve": lambda k, f: scipy.optimize.fsolve(lambda x: f(x[0] ** 3 - k**3), [1.5])[0],
}


@pytest.mark.parametrize("solver", SOLVERS)
def test_scipys_solvers_interleave_only_where_that_is_safe(solver):
    order = []

    def solve(k):
        def through_ops(value):
            order.append(k)
            return ag.grad_sync(heavy(x := leaf(1.0)) * value, x)[0].item()

        return SOLVERS[solver](k, through_ops)

    async def main():
        return await asyncio.gather(ag.compute(solve, 1.0), ag.compute(solve, 2.0))

    np.testing.assert_allclose(asyncio.run(main()), [1, 2], atol=1e-3)
    assert (order != sorted(order)) == (solver in ("minimize", "L-BFGS-B", "solve_ivp"))


def checkpointed(w):
    return ag.grad_sync(ag.checkpoint(network, w, 1), w)[0]


def second_order(w):
    slope = ag.func.grad(lambda w: network(w, 1, 200))
    return ag.func.grad(lambda w: np.sum(slope(w) ** 2))(w.detach())


def mapped(w):
    return ag.func.vmap(ag.func.grad(lambda w: network(w, 1, 200)))(np.stack([w, -w]).detach())


@pytest.mark.parametrize("function", [checkpointed, second_order, mapped])
async def test_checkpoints_and_transforms_use_the_pool_and_give_a_direct_calls_bits(function):
    w = leaf(noise(0, 256, 256))
    with ag.profile() as profile:
        results = await asyncio.gather(ag.compute(function, w), ag.compute(function, w))
    assert [bits(result) for result in results] == [bits(function(w))] * 2
    assert any(event.pooled for event in profile.events)


async def test_async_hooks_work_inside_it_and_it_works_inside_them():
    w, depths = leaf(2.0), []

    def inner():
        depths.append(ag.open_calls()[-1].depth)
        with ag.enable_grad():
            heavy(w * w).backward_sync()

    await ag.compute(lambda: hooked(w, lambda grad: ag.compute(inner)).backward_sync())
    assert (w.grad.item(), depths) == (5, [1])


async def test_a_task_that_it_starts_is_on_its_own():
    async def child(x):
        await heavy(light(x)).backward()
        return await ag.compute(heavy, x)

    w = leaf(2.0)
    task = await ag.compute(lambda: heavy(light(w)) and asyncio.ensure_future(child(w)))
    assert ((await task).item(), w.grad.item()) == (2, 1)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs eager tasks")
async def test_an_eager_task_may_run_ops_and_calls_inside_its_first_step():
    async def child(x):
        await heavy(light(x)).backward()

    def function(x):
        task = asyncio.Task(child(x), loop=asyncio.get_running_loop(), eager_start=True)
        return task, heavy(light(x))

    task, _ = await ag.compute(function, w := leaf(2.0))
    await task
    assert w.grad.item() == 1


def test_a_seed_of_shuffled_gives_another_order_and_the_same_one_each_time():
    async def order(seed):
        log = []

        def function(name):
            for _ in range(5):
                log.append(name)
                heavy(leaf(1.0) * 2)

        with ag.testing.shuffled(seed):
            await asyncio.gather(*(ag.compute(function, name) for name in "abc"))
        return "".join(log)

    orders = [asyncio.run(order(seed)) for seed in (0, 1, 2, 3, 0)]
    assert orders[0] == orders[-1]
    assert len(set(orders)) > 2


async def test_it_keeps_no_argument_or_result_alive(no_collector):
    x = leaf(1.0)
    y = await ag.compute(heavy, x)
    refs = [weakref.ref(x), weakref.ref(y)]
    del x, y
    await turns(3)
    assert [ref() for ref in refs] == [None, None]


@contextlib.asynccontextmanager
async def other_work():
    """A call stays open meanwhile, so one function leaves its greenlet to the next."""
    gate = Gate()
    call = asyncio.ensure_future(gate(leaf(1.0)).backward())
    await gate.entered.wait()
    yield
    gate.open()
    await call


async def test_a_function_leaves_its_greenlet_to_the_next_and_nothing_else(no_collector):
    variable = contextvars.ContextVar("variable", default=None)

    def first(x):
        variable.set(x)
        ag.no_grad().__enter__()
        return greenlet.getcurrent(), heavy(x)

    def second():
        return greenlet.getcurrent(), variable.get(), ag.is_grad_enabled(), sys.exc_info()[0]

    def leave():
        raise greenlet.GreenletExit

    async with other_work():
        x = leaf(1.0)
        used, y = await asyncio.ensure_future(ag.compute(first, x))
        refs = [weakref.ref(x), weakref.ref(y)]
        del x, y
        await turns(3)
        assert [ref() for ref in refs] == [None, None]
        assert await ag.compute(second) == (used, None, True, None)
        with pytest.raises(ZeroDivisionError):
            await ag.compute(lambda: 1 / 0)
        with pytest.raises(greenlet.GreenletExit):
            await ag.compute(leave)
        assert await ag.compute(lambda: None) is None
        spare = weakref.ref(await ag.compute(greenlet.getcurrent))
    await turns(5)
    assert spare() is None


def test_a_loop_may_move_to_another_thread_between_two_functions():
    loop, work = asyncio.new_event_loop(), other_work()
    loop.run_until_complete(work.__aenter__())
    assert loop.run_until_complete(ag.compute(int, "1")) == 1
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(loop.run_until_complete, ag.compute(int, "2")).result() == 2
        assert loop.run_until_complete(ag.compute(int, "3")) == 3
    loop.run_until_complete(work.__aexit__(None, None, None))
    loop.close()


@pytest.mark.parametrize("work", [light, heavy, blocking_call])
def test_a_loop_that_is_closed_under_it_leaves_nothing_open(work):
    loop, started, ended = asyncio.new_event_loop(), asyncio.Event(), []
    loop.set_exception_handler(lambda loop, context: None)  # "Task was destroyed but it is pending"

    def forever():
        try:
            while True:
                started.set()
                work(leaf(1.0))
        finally:
            ended.append(None)

    task = weakref.ref(loop.create_task(ag.compute(forever)))
    loop.run_until_complete(started.wait())
    loop.close()
    assert not ag.open_calls()
    assert asyncio.run(ag.compute(heavy, leaf(1.0))).item() == 1
    gc.collect()
    assert (ended, task(), ag.is_grad_enabled()) == ([None], None, True)


@pytest.mark.parametrize(("long_jobs", "pooled_products"), [(0, 0), (1, 0), (2, 1)])
async def test_a_light_product_that_blas_shares_out_leaves_the_loop_beside_long_work(
    long_jobs, pooled_products
):
    x, w = leaf(np.ones((32, 8))), np.ones((8, 2304))

    def long_work():
        for cost in [costs.LONG, 100 * costs.LONG][:long_jobs]:
            forward_in_pool(leaf(1.0), cost=cost)

    loss = in_pool((x @ w).sum(), cost=2 * costs.LONG)  # ends during the second long job
    with ag.profile() as profile:
        await asyncio.gather(ag.compute(long_work), loss.backward())
    assert sum(e.pooled for e in profile.events if e.name == "matmul") == pooled_products
    assert np.all(x.grad.numpy() == 2304)


PRODUCTS = {
    "matmul": lambda n: (np.matmul, (n, 8), (8, 2304)),
    "linear": lambda n: (nn.functional.linear, (n, 8), (2304, 8)),
    "conv2d": lambda n: (nn.functional.conv2d, (1, 8, n, 8), (288, 8, 1, 1)),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize(("rows", "pooled_products"), [(4, 0), (32, 2)])
async def test_a_light_product_leaves_the_loop_if_blas_may_share_it_out(
    name, rows, pooled_products
):
    function, *shapes = PRODUCTS[name](rows)
    x, w = leaf(noise(0, *shapes[0])), noise(1, *shapes[1])

    def gradient():
        return bits(ag.grad_sync(np.tanh(function(x, w)).sum(), [x])[0])

    with ag.profile() as profile:
        computed = await ag.compute(gradient)
    assert sum(e.pooled for e in profile.events if e.name == name) == pooled_products
    assert computed == gradient()
    assert function(x, w)._node.cost < costs.HEAVY  # outside `compute` it stays light


async def test_the_backward_of_such_a_product_leaves_the_loop_under_jit_too():
    a, b = (leaf(noise(seed, 100, 100).astype(np.float32)) for seed in (0, 1))
    total = ag.func.jit(lambda a, b: np.sum(a @ b))
    await ag.compute(total, a, b)
    loss = await ag.compute(total, a, b)
    with ag.profile() as profile:
        await ag.compute(loss.backward_sync)
    assert any(event.pooled for event in profile.events)


@pytest.mark.parametrize("then", [lambda: None, lambda: (leaf(1.0) * 2).backward_sync()])
async def test_set_up_that_happens_once_keeps_results_in_due_order(then, monkeypatch):
    """Such as an import, which lasts for many turns of the loop while the scheduler sleeps."""
    ag.configure(workers=2)
    monkeypatch.setattr(jobs, "_one_core_is_left", lambda: False)  # both jobs must run at once
    loop, order = asyncio.get_running_loop(), []
    second_has_ended, first_may_end = threading.Event(), threading.Event()

    def job(name, action, cost):
        forward_in_pool(leaf(1.0), action, cost)
        order.append(name)

    def set_up():
        asyncio.run_coroutine_threadsafe(turns(5), loop).result()
        assert second_has_ended.wait(60)

    async def set_up_and_go_on():
        await ag.compute(lambda: (run_unscheduled(set_up), then()))
        await ag.compute(int)
        await turns(50)
        first_may_end.set()

    await asyncio.gather(
        ag.compute(job, "first", lambda: first_may_end.wait(60), costs.HEAVY),
        ag.compute(job, "second", second_has_ended.set, costs.LONG),
        set_up_and_go_on(),
    )
    assert order == ["first", "second"]


def test_on_uvloop_a_timer_that_fell_due_in_a_slice_waits_for_no_second_one():
    order = []

    def step(timer):
        forward_in_pool(leaf(1.0))
        asyncio.get_running_loop().call_later(0.001, timer.set_result, None)
        end = time.monotonic() + 0.005
        while time.monotonic() < end:
            pass
        hooked(leaf(1.0), lambda grad: order.append("backward")).backward_sync()

    async def main():
        timer = asyncio.get_running_loop().create_future()
        stepping = asyncio.ensure_future(ag.compute(step, timer))
        await timer
        order.append("timer")
        await stepping

    uvloop.run(main())
    assert order == ["timer", "backward"]


async def in_task_group(function, *args):
    async with anyio.create_task_group() as group:
        group.start_soon(function, *args)


@pytest.mark.parametrize(
    "start",
    [
        lambda function, *args: function(*args),
        lambda function, *args: asyncio.gather(function(*args)),
        lambda function, *args: asyncio.wait_for(function(*args), 60),
        in_task_group,
    ],
    ids=["await", "gather", "wait_for", "task group"],
)
async def test_a_first_import_leaves_the_schedule_as_it_is(start):
    loop = asyncio.get_running_loop()

    async def schedule(imports):
        log = []

        def step(task, index):
            log.append((task, index))
            if imports and (task, index) == (0, 1):
                run_unscheduled(lambda: asyncio.run_coroutine_threadsafe(turns(50), loop).result())
            (leaf(1.0) * 2).backward_sync()
            log.append((task, index))

        async def learn(task):
            for index in range(4):
                await start(ag.compute, step, task, index)

        await asyncio.gather(*map(learn, range(3)))
        return log

    assert await schedule(imports=True) == await schedule(imports=False)


async def test_calls_that_end_with_light_jobs_share_one_pause():
    turn, returned_in = 0, []

    def step():
        in_pool(leaf(1.0)).backward_sync()
        returned_in.append(turn)
        forward_in_pool(leaf(1.0), cost=10 * costs.TRIP)

    steps = asyncio.gather(*(ag.compute(step) for _ in range(6)))
    while not steps.done():
        turn += 1
        await asyncio.sleep(0)
    await steps
    assert returned_in[-1] - returned_in[0] < scheduler._PAUSE


async def test_a_call_does_not_wait_for_the_heavy_job_of_the_task_beside_it():
    ag.configure(workers=2)
    w = leaf(1.0)
    with PoolGate() as gate:
        first = asyncio.ensure_future(ag.compute(in_pool(w * 2, cost=costs.TRIP).backward_sync))
        second = asyncio.ensure_future(ag.compute(gate(w, costs.TRIP).backward_sync))
        await first
        assert w.grad.item() == 2
    await second
    assert w.grad.item() == 3


async def test_a_function_goes_on_while_the_next_ones_light_job_runs(monkeypatch):
    monkeypatch.setattr(jobs, "_one_core_is_left", lambda: False)
    ag.configure(workers=2)
    went_on, seen = threading.Event(), []
    await asyncio.gather(
        ag.compute(lambda: (heavy(leaf(1.0)), went_on.set())),
        ag.compute(forward_in_pool, leaf(1.0), lambda: seen.append(went_on.wait(20))),
    )
    assert seen == [True]
