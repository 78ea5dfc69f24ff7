"""Gradients across a Dask cluster. Dask does the transport, the scheduling and the recovery."""

import importlib.util

if importlib.util.find_spec("distributed") is None:
    raise ModuleNotFoundError(
        "agrad.distributed needs Dask, from agrad's `distributed` extra. Run "
        '`pip install ".[distributed]"` in your copy of agrad.',
        name="distributed",
    )

from agrad.distributed.remote_call import remote
from agrad.distributed.shard_sum import sum_over

__all__ = ["remote", "sum_over"]
