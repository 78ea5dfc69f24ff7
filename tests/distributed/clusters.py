"""Starting a cluster on this machine, and looking into it."""

import contextlib
import logging
import os
from unittest import mock

from distributed import LocalCluster


@contextlib.contextmanager
def local_cluster(**shape):
    with (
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
