"""Handing a graph to Dask and awaiting its result, from any loop and with either kind of client."""

from __future__ import annotations

import asyncio
import threading
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

import dask
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import GraphNode, List, TaskRef
from dask.typing import Key
from distributed import Client, Future
from distributed.client import FutureCancelledError, FuturesCancelledError

import agrad as ag

T = TypeVar("T")

_WATCH_SECONDS = 1.0  # between two checks that a pinned task still has a worker
_SUBMITTING = threading.Lock()  # Dask's configuration is global, and each submission changes it


class Stranded(Exception):
    """All the workers that a task may run on have left."""


class Graph:
    """The tasks of one call, and the user's futures and collections that they read."""

    def __init__(self) -> None:
        self._token = uuid.uuid4().hex
        self._tasks: dict[Key, GraphNode] = {}
        self._sources: dict[int, Any] = {}  # by id: the blocks of an array share one graph
        self._futures: list[Future[Any]] = []
        self._homes: dict[Key, Sequence[str]] = {}

    def key(self, name: str, *index: int) -> Key:
        """A new key. Dask keeps its timings, which guide scheduling, by `name`."""
        return (f"{name}-{self._token}", *index) if index else f"{name}-{self._token}"

    def add(self, task: GraphNode, prefer: Sequence[str] = ()) -> TaskRef:
        self._tasks[task.key] = task
        if prefer:
            self._homes[task.key] = prefer
        return TaskRef(task.key)

    def data_of(self, handles: Iterable[Any]) -> List:
        """A task's argument that becomes the data behind these futures and collections."""
        refs = []
        for handle in handles:
            if isinstance(handle, Future):
                self._futures.append(handle)
            else:
                handle = handle if isinstance(handle, Delayed) else delayed(handle)
                self._sources[id(handle.dask)] = handle.dask
            refs.append(TaskRef(handle.key))
        return List(*refs)

    def submit(self, client: Any, result: TaskRef, workers: list[str] | None) -> Future[Any]:
        layers: dict[str, Any] = {}
        dependencies: dict[str, set[str]] = {}
        for source in self._sources.values():
            if not isinstance(source, HighLevelGraph):
                source = HighLevelGraph.from_collections(uuid.uuid4().hex, source)
            layers |= source.layers
            dependencies |= source.dependencies
        homes = dict.fromkeys(self._tasks, workers) if workers else self._homes
        placement = {"workers": homes.get, "allow_other_workers": workers is None}
        dependencies[self._token] = set(layers)
        layers[self._token] = MaterializedLayer(self._tasks, placement if homes else None)
        graph = HighLevelGraph(layers, dependencies)
        # Dask warns of large graphs and suggests scattering. But the scheduler keeps a graph,
        # while scattered parameters would die with their worker.
        quiet = {"distributed.admin.large-graph-warning-threshold": 2**62}
        with _SUBMITTING, dask.config.set(quiet):
            future: Future[Any] = client.get(graph, result.key, sync=False, fifo_timeout="100ms")
        return future


def check_client(client: Any) -> None:
    if not isinstance(client, Client):
        raise TypeError(
            f"the first argument must be a dask.distributed.Client, not {type(client).__name__}."
        )


async def on_loop_of(client: Any, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Await `work()` on the client's loop, where even a blocking client's methods are awaitable."""
    if client.status != "running":
        raise RuntimeError(
            f"the Dask client is {client.status}. It must be running for both forward and "
            "backward: keep them inside `async with Client(..., asynchronous=True) as client:`."
        )
    loop = client.loop.asyncio_loop
    if loop is asyncio.get_running_loop():
        return await _explained(work)
    if not loop.is_running():
        raise RuntimeError(
            "the event loop of this asynchronous Dask client is not running. Await forward and "
            "backward on the loop that made the client, or use a blocking Client."
        )
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_explained(work), loop))


async def _explained(start: Callable[[], Awaitable[T]]) -> T:
    """Dask reports lost data as a cancellation, which must not pass for our own."""
    try:
        return await start()
    except (FutureCancelledError, FuturesCancelledError) as error:
        raise RuntimeError(
            f"Dask gave up this call: {error}\nEither the client was closed, or data that the "
            "call needs is gone. Scattered data dies with its worker; what client.submit or "
            "persist made is computed again."
        ) from None


async def compute(
    client: Any, build: Callable[[Graph], TaskRef], workers: list[str] | None = None
) -> Any:
    """On the client's loop: run the graph that `build` fills, and release it however this ends."""

    def submit() -> Future[Any]:
        graph = Graph()
        return graph.submit(client, build(graph), workers)

    # If we are cancelled meanwhile, the thread drops the future, and that releases it.
    future: Any = await ag.to_thread(submit)
    # This task is never cancelled, since Dask shares one transfer among all who are fetching and
    # would cancel it for them all. It ends once the future is released.
    fetching = asyncio.create_task(_explained(lambda: future))
    fetching.add_done_callback(lambda task: task.cancelled() or task.exception())
    try:
        while True:
            await asyncio.wait([fetching], timeout=_WATCH_SECONDS if workers else None)
            if workers and not fetching.done():
                present = await addresses(client, workers)
                if not present and not fetching.done():
                    raise Stranded
            if fetching.done():
                return fetching.result()
    finally:
        future.release()


async def addresses(client: Any, workers: Sequence[str | int]) -> list[str]:
    """On the client's loop: the live workers that have one of these addresses, names or hosts."""
    cluster = await client.scheduler.identity()
    return [
        address
        for address, worker in cluster["workers"].items()
        if {address, address.partition("://")[2], worker["name"], worker["host"]} & set(workers)
    ]
