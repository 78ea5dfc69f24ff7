"""Starting a cluster on this machine, and looking into it."""

import contextlib
import logging
import os
from unittest import mock

import dask
from distributed import LocalCluster
from distributed.utils import get_mp_context

# Workers fork from one process that has imported these, which takes most of a cluster's start.
FORKSERVER = {"distributed.worker.multiprocessing-method": "forkserver"}
PRELOAD = ["agrad.distributed", "dask.array", "pytest"]


@contextlib.contextmanager
def local_cluster(**shape):
    with dask.config.set(FORKSERVER):
        get_mp_context().set_forkserver_preload(PRELOAD)
    with (
        dask.config.set(FORKSERVER),
        mock.patch.dict(os.environ),  # Dask sets its workers' variables in this process
        LocalCluster(
            host="127.0.0.1",
            protocol="tcp://",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            **shape,
        ) as cluster,
    ):
        yield cluster


async def until_no_tasks(client):
    while await client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
        pass
