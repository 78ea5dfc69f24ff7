import asyncio
import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, Queue

import agrad as ag
from agrad.distributed import remote, sum_over
from tests.distributed.clusters import local_cluster, until_no_tasks


class Gate:
    """Holds whichever worker calls it while it is shut, and tells the test which one that is."""

    def __init__(self, client):
        self.name = client.id

    def __call__(self):
        if Event(f"{self.name} shut").is_set():
            Queue(self.name).put(os.getpid())
            Event(f"{self.name} open").wait(timeout=60)

    async def shut(self, client):
        await Queue(self.name, client)
        await Event(f"{self.name} shut", client).set()

    async def entered(self, client):
        return await (await Queue(self.name, client)).get(timeout=60)

    async def open(self, client):
        await Event(f"{self.name} open", client).set()


def noisy(x, w, gate):
    gate()
    return np.sum(np.tanh(x * w * ag.nn.generator().random(3)))


def weights():
    return ag.tensor([0.1, -0.2, 0.3], requires_grad=True)


async def test_cancelling_backward_releases_its_futures_and_writes_nothing(client):
    w, gate = weights(), Gate(client)
    loss = await remote(client, noisy, 1.0, w, gate) + w.sum()
    await gate.shut(client)
    call = asyncio.create_task(loss.backward())
    await gate.entered(client)

    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call

    await until_no_tasks(client)
    await gate.open(client)
    assert w.grad is None
    assert not client.futures


async def test_cancelling_a_sum_releases_its_futures(client):
    gate = Gate(client)
    await gate.shut(client)
    call = asyncio.create_task(sum_over(client, noisy, [1.0] * 20, weights(), gate))
    await gate.entered(client)

    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call

    await until_no_tasks(client)
    await gate.open(client)
    assert not client.futures


async def test_cancelling_one_call_spares_another_that_shares_its_transfer(client):
    async def both_are_fetching():
        while len(client._gather_keys or ()) < 2:
            await client.nthreads()

    for _ in range(client._gather_semaphore._value):  # hold up transfers, so that they are merged
        await client._gather_semaphore.acquire()
    doomed, spared = (asyncio.create_task(remote(client, abs, n)) for n in (-1, -2))
    await both_are_fetching()

    doomed.cancel()
    await asyncio.wait([doomed])
    client._gather_semaphore.release()

    assert await spared == 2


async def test_closing_the_client_fails_its_calls_with_the_cause(client, cluster):
    gate, address = Gate(client), cluster.scheduler_address
    async with Client(address, asynchronous=True, set_as_default=False) as brief:
        loss = await remote(brief, np.sum, weights())
        await gate.shut(client)
        call = asyncio.create_task(remote(brief, gate))
        await gate.entered(client)
    await gate.open(client)

    with pytest.raises(RuntimeError, match="client was closed"):
        await call
    with pytest.raises(RuntimeError, match="client is closed"):
        await loss.backward()


async def test_data_that_is_gone_fails_a_call_with_the_cause(client):
    gone = await client.scatter(np.ones(3), hash=False)
    await client.cancel(gone)

    with pytest.raises(RuntimeError, match="data that the call needs is gone"):
        await sum_over(client, np.dot, [gone], weights())
    with pytest.raises(RuntimeError, match="data that the call needs is gone"):
        await remote(client, np.dot, gone, weights())


def test_a_blocking_client_works_and_serves_a_blocking_backward(cluster, run):
    async def forward():
        return await remote(client, np.sum, w) + await sum_over(client, np.dot, [np.ones(3)], w)

    w = weights()
    with Client(cluster.scheduler_address, set_as_default=False) as client:
        run(forward()).backward_sync()

    assert w.grad.tolist() == [2, 2, 2]


def test_losing_workers_changes_no_bit():
    async def step(client, data, victim):
        async def disturbed(work, phase):
            if phase != victim:
                return await asyncio.create_task(work)  # a task has draws of its own
            await gate.shut(client)
            call = asyncio.create_task(work)
            os.kill(await gate.entered(client), signal.SIGKILL)
            await gate.open(client)
            return await call

        w, gate = weights(), Gate(client)
        gate.name += victim
        ag.nn.manual_seed(0)
        total = await disturbed(sum_over(client, noisy, data, w, gate), "sum")
        pinned = min(await client.nthreads())
        loss = await remote(client, noisy, total, w, gate, workers=pinned)
        await disturbed(loss.backward(), "backward")
        return loss.item(), w.grad.tolist()

    async def main(address):
        async with Client(address, asynchronous=True, set_as_default=False) as client:
            data = client.persist(da.random.default_rng(0).normal(size=(18, 3), chunks=(2, 3)))
            expected = await step(client, data, "nobody")
            assert await step(client, data, "sum") == expected
            assert await step(client, data, "backward") == expected
            await client.wait_for_workers(3)  # the nannies replace them
            _, *others = await client.nthreads()
            await client.retire_workers(others, close_workers=True)
            assert await step(client, data, "nobody, on fewer workers") == expected

    with local_cluster(n_workers=3, threads_per_worker=1) as cluster:
        asyncio.run(main(cluster.scheduler_address))
