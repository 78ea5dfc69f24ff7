"""A cluster of two single-threaded worker processes for each module, and a client for each test."""

import pytest
from distributed import Client

from tests.distributed.clusters import local_cluster


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(n_workers=2, threads_per_worker=1) as cluster:
        yield cluster


@pytest.fixture
async def client(cluster):
    address = cluster.scheduler_address
    async with Client(address, asynchronous=True) as client:
        await client.wait_for_workers(2)
        yield client
