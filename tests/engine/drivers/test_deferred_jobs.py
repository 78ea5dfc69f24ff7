"""With one core for the loop and the workers, jobs wait for the loop, and nothing else changes."""

import asyncio
import os
import sys
import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import agrad as ag
from agrad import nn
from agrad.engine.drivers import jobs, low_priority
from agrad.engine.drivers.alarm import Alarm
from agrad.graph import blas_threads, costs
from tests.support import (
    PoolGate,
    bits,
    chain,
    forward_in_pool,
    in_pool,
    leaf,
    noise,
    run_script,
    turns,
)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="a thread has no niceness of its own")


@pytest.fixture
def deferring(monkeypatch):
    monkeypatch.setattr(jobs, "_one_core_is_left", lambda: True)
    if worker := low_priority._worker:  # an earlier test's job may still be ending
        worker.executor.submit(int).result()
    monkeypatch.setattr(low_priority, "_resting_until", 0.0)
    monkeypatch.setattr(low_priority, "_REST", 0)


@pytest.fixture
def trips(monkeypatch):
    """How many jobs went on each trip to a worker."""
    sizes, run = [], low_priority.submit

    def counted(trip, afterwards):
        sizes.append(len(trip.args[0]))
        return run(trip, afterwards)

    monkeypatch.setattr(low_priority, "submit", counted)
    return sizes


def thread_of_a_job():
    names = []
    forward_in_pool(leaf(1.0), lambda: names.append(threading.current_thread().name), costs.HEAVY)
    return names[0]


async def test_a_job_starts_only_when_no_slice_is_left(deferring):
    order = []

    def light():
        chain(leaf(1.0), 5 * costs.SLICE // costs.OP)
        order.append("light")

    heavy = ag.compute(forward_in_pool, leaf(1.0), lambda: order.append("job"), costs.LONG)
    await asyncio.gather(heavy, ag.compute(light))
    assert order == ["light", "job"]


async def test_a_very_long_job_starts_at_once(deferring):
    started = threading.Event()

    def light():
        while not started.is_set():
            chain(leaf(1.0), 10)

    # Deferred, it would be due only after days of light work.
    await asyncio.gather(
        ag.compute(forward_in_pool, leaf(1.0), started.set, 1e14), ag.compute(light)
    )
    assert started.is_set()


async def test_light_jobs_of_several_tasks_share_their_trips(deferring, trips):
    def forward():
        for _ in range(3):
            forward_in_pool(leaf(1.0), int, costs.HEAVY)

    await asyncio.gather(*(ag.compute(forward) for _ in range(4)))
    assert trips == [4, 4, 4]


async def test_a_heavy_job_has_a_trip_to_itself(deferring, trips):
    await asyncio.gather(
        *(ag.compute(forward_in_pool, leaf(1.0), int, costs.TRIP) for _ in range(3))
    )
    assert trips == [1, 1, 1]


async def test_a_trip_takes_as_many_jobs_as_fit(deferring, trips):
    await asyncio.gather(
        *(ag.compute(forward_in_pool, leaf(1.0), int, costs.TRIP / 2) for _ in range(5))
    )
    assert trips == [2, 2, 1]


@on_linux
async def test_a_trip_nudges_the_loop_once_when_the_millisecond_changes(deferring, monkeypatch):
    events, clock = [], iter([7, 7, 7, 8])  # at the start, and then before each job
    monkeypatch.setattr(jobs, "_millisecond", lambda: next(clock))
    monkeypatch.setattr(Alarm, "nudge_loop", lambda self: events.append("nudge"))
    calls = [ag.compute(forward_in_pool, leaf(1.0), lambda: events.append("job")) for _ in range(4)]
    await asyncio.gather(*calls)
    assert events == ["job", "job", "nudge", "job", "job"]


@on_linux
async def test_the_worker_takes_no_core_from_the_thread_that_wakes_it(deferring):
    policies, usual = [], os.sched_getscheduler(0)
    await ag.compute(forward_in_pool, leaf(1.0), lambda: policies.append(os.sched_getscheduler(0)))
    assert policies == [os.SCHED_BATCH]
    assert os.sched_getscheduler(0) == usual


async def test_a_call_from_outside_passes_a_deferred_job_that_is_stuck(deferring):
    ag.configure(workers=2)
    w = leaf(1.0)
    with PoolGate() as gate:
        stuck = [
            asyncio.ensure_future(ag.compute(gate(w, costs.LONG).backward_sync)) for _ in range(3)
        ]
        await gate.entered.wait()
        await ag.compute(in_pool(w * 2).backward_sync)
        assert w.grad.item() == 2
    await asyncio.gather(*stuck)
    assert w.grad.item() == 5


async def test_a_job_that_a_cancelled_call_left_running_holds_nobody_up(deferring):
    ag.configure(workers=2)
    w = leaf(1.0)
    with PoolGate() as gate:
        stuck = asyncio.ensure_future(ag.compute(gate(w, costs.LONG).backward_sync))
        await gate.entered.wait()
        stuck.cancel()
        await asyncio.wait([stuck])
        await ag.compute(in_pool(w * 2).backward_sync)
    assert w.grad.item() == 2


async def test_the_deferred_job_of_a_cancelled_task_never_runs(deferring):
    ran = []
    cancelled = asyncio.ensure_future(
        ag.compute(forward_in_pool, leaf(1.0), lambda: ran.append("cancelled"), costs.LONG)
    )

    def other():
        chain(leaf(1.0), 3 * costs.SLICE // costs.OP)
        cancelled.cancel()
        forward_in_pool(leaf(1.0), lambda: ran.append("other"), 2 * costs.LONG)

    await ag.compute(other)
    await turns(5)
    assert cancelled.cancelled()
    assert ran == ["other"]


async def test_deferred_jobs_run_on_the_spot_once_there_are_no_workers(deferring):
    ag.configure(workers=0)
    assert await ag.compute(thread_of_a_job) == threading.current_thread().name


async def test_an_error_in_a_shared_trip_reaches_its_own_task_alone(deferring, trips):
    actions = [int, lambda: 1 / 0, int]
    calls = [ag.compute(forward_in_pool, leaf(2.0), action, costs.HEAVY) for action in actions]
    first, failed, last = await asyncio.gather(*calls, return_exceptions=True)
    assert trips == [3]
    assert isinstance(failed, ZeroDivisionError)
    assert first.item() == last.item() == 2


def test_training_ends_on_the_same_weights_whether_jobs_are_deferred_or_not(run, monkeypatch):
    async def train():
        nn.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256))
        optimizer = ag.optim.Adam(model.parameters())

        def step(seed):
            np.tanh(model(noise(seed, 48, 64))).sum().backward_sync(max_staleness=100)
            optimizer.step()

        async def learn(task):
            for index in range(4):
                await ag.compute(step, 10 * task + index)

        await asyncio.gather(*map(learn, range(4)))
        return [bits(param) for param in model.parameters()]

    weights = []
    for answer in (True, False):
        monkeypatch.setattr(jobs, "_one_core_is_left", lambda answer=answer: answer)
        weights.append(run(train()))
    assert weights[0] == weights[1]


@pytest.mark.parametrize(
    ("cores", "threads", "size", "expected"),
    [(2, 2, 128, True), (2, 1, 128, False), (2, 2, 64, False), (8, 2, 128, False)],
)
@pytest.mark.parametrize("stack", [(), (2,)])
def test_one_core_is_left_after_a_shared_product_on_two(
    monkeypatch, cores, threads, size, stack, expected
):
    if not blas_threads._libraries:
        pytest.skip("this BLAS does not say how many threads it has")
    monkeypatch.setattr(jobs, "CORES", cores)
    monkeypatch.setattr(blas_threads, "_last_shared", -np.inf)
    monkeypatch.setattr(blas_threads, "_SPIN_SECONDS", 1e6)
    x = ag.tensor(noise(0, *stack, size, size))
    blas_threads._threads.cache_clear()
    with threadpool_limits(threads, "blas"):
        assert not jobs._one_core_is_left()
        x @ x
        assert jobs._one_core_is_left() == expected
        monkeypatch.setattr(blas_threads, "_SPIN_SECONDS", -1)
        assert not jobs._one_core_is_left()
    blas_threads._threads.cache_clear()


@on_linux
@pytest.mark.parametrize("linger", [0, 0.01])
async def test_no_trip_is_lost_between_two_shifts(deferring, monkeypatch, linger):
    monkeypatch.setattr(low_priority, "_LINGER", linger)
    for _ in range(5 * low_priority._SHIFT):
        assert (await ag.compute(thread_of_a_job)).startswith("agrad-low")


@on_linux
async def test_a_result_is_not_taken_before_its_worker_is_free_for_the_next(deferring, monkeypatch):
    submit, may_leave = low_priority.submit, threading.Event()

    def end_at_once_and_linger(trip, afterwards):
        ended = threading.Event()
        accepted = submit(lambda: (trip(), ended.set(), may_leave.wait(60)), afterwards)
        while accepted and not ended.is_set():  # as if the loop's thread had lost its core
            pass
        return accepted

    async def let_it_leave():
        await turns(100)
        may_leave.set()

    monkeypatch.setattr(low_priority, "submit", end_at_once_and_linger)
    two_jobs = ag.compute(lambda: [thread_of_a_job() for _ in range(2)])
    names, _ = await asyncio.gather(two_jobs, let_it_leave())
    assert names == ["agrad-low_0"] * 2


@on_linux
def test_a_process_exits_after_a_signal_has_kept_the_idle_worker_past_its_time():
    result = run_script("""
        import ctypes, signal, threading, time
        from agrad.engine.drivers import low_priority
        signal.signal(signal.SIGUSR1, lambda *args: None)
        low_priority._LINGER = 0.2
        workers, ended = [], threading.Event()
        assert low_priority.submit(lambda: workers.append(threading.get_ident()), ended.set)
        ended.wait()
        time.sleep(0.02)  # nothing tells when a thread has begun to wait
        holding_the_gil = ctypes.PyDLL(None)
        holding_the_gil.pthread_kill(ctypes.c_ulong(workers[0]), int(signal.SIGUSR1))
        holding_the_gil.usleep(300_000)
        print("ending")
    """)
    assert result.stdout == "ending\n", result.stderr


@on_linux
def test_a_process_exits_while_a_daemon_thread_keeps_the_worker_busy():
    result = run_script("""
        import asyncio, threading, agrad as ag
        from agrad.engine.drivers import jobs, low_priority
        from tests.support import in_pool, leaf
        jobs._one_core_is_left, low_priority._REST, low_priority._LINGER = lambda: True, 0, 1e3
        began = threading.Event()

        async def train():
            while True:
                await ag.compute(in_pool(leaf(1.0)).backward_sync)
                began.set()

        threading.Thread(target=asyncio.run, args=(train(),), daemon=True).start()
        began.wait()
        print(low_priority._worker is not None)
    """)
    assert result.stdout == "True\n", result.stderr


@on_linux
async def test_a_worker_that_was_kept_waiting_rests_while_the_pool_stands_in(
    deferring, monkeypatch
):
    assert (await ag.compute(thread_of_a_job)).startswith("agrad-low")
    monkeypatch.setattr(low_priority, "_REST", 1e6)
    await ag.compute(forward_in_pool, leaf(1.0), lambda: threading.Event().wait(0.05), costs.HEAVY)
    assert not (await ag.compute(thread_of_a_job)).startswith("agrad-low")
    monkeypatch.setattr(low_priority, "_resting_until", 0.0)
    assert (await ag.compute(thread_of_a_job)).startswith("agrad-low")


@on_linux
async def test_jobs_run_where_a_niceness_is_forbidden(deferring, monkeypatch):
    def refuse(increment):
        raise PermissionError

    monkeypatch.setattr(low_priority.os, "nice", refuse)
    ag.configure(workers=2)  # the next job gets a new thread
    assert (await ag.compute(thread_of_a_job)).startswith("agrad-low")


@on_linux
def test_no_other_thread_inherits_the_low_priority():
    """Numba loads SciPy's BLAS, a fork stops BLAS's threads, and pieces would start workers."""
    result = run_script("""
        import asyncio, os, threading, warnings, numpy as np, agrad as ag
        from agrad.engine.drivers import jobs, low_priority
        from tests.support import leaf, noise
        warnings.simplefilter("ignore", DeprecationWarning)
        jobs._one_core_is_left, low_priority._REST = lambda: True, 0

        w = leaf(noise(0, 512, 512))
        optimizer = ag.optim.Adam([w])

        def step():
            (w @ w).sum().backward_sync()
            optimizer.step()

        def lowered():
            asyncio.run(ag.compute(step))
            names = {thread.native_id: thread.name for thread in threading.enumerate()}
            threads = map(int, os.listdir("/proc/self/task"))
            return [names.get(x) for x in threads if os.getpriority(os.PRIO_PROCESS, x) > usual]

        usual = os.nice(0)
        print(lowered(), flush=True)
        if not (pid := os.fork()):
            print(lowered(), flush=True)
            os._exit(0)
        os.waitpid(pid, 0)
        print(lowered())
    """)
    assert result.stdout == "['agrad-low_0']\n" * 3, result.stderr


async def test_work_that_a_function_starts_after_its_call_has_its_place_in_the_order(deferring):
    order, returned = [], asyncio.Event()

    def first():
        (leaf(1.0) * 2).backward_sync()
        returned.set()
        forward_in_pool(leaf(1.0), int, costs.HEAVY)
        order.append("first")

    def second():
        order.append("second")
        forward_in_pool(leaf(1.0), int, costs.HEAVY)

    async def start_late():
        async def inner():
            await asyncio.gather(ag.compute(second))

        await returned.wait()
        await asyncio.gather(inner())

    await asyncio.gather(ag.compute(first), start_late())
    assert order == ["second", "first"]
