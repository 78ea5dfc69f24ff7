"""`sum_over`: a loss and its gradients from one visit to each shard, added in a fixed tree."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, NoReturn

import numpy as np
from dask.base import is_dask_collection
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef
from distributed import Client, Future, futures_of
from numpy.typing import NDArray

import agrad as ag
from agrad.distributed import transport
from agrad.distributed.global_tensors import refuse_strays
from agrad.distributed.parcels import Parcel, Values, pack
from agrad.distributed.worker import Job, Setting, resident

_FAN_IN = 4  # parts that one task adds. Changing it changes the last bits of every result
_LARGE = 100_000  # elements from which scaling the gradients is worth a thread

# A loss, then a gradient for each tensor that needs one: None if it was not used.
_Part = list[NDArray[Any] | None]


async def sum_over(
    client: Client, fn: Callable[..., Any], shards: Any, /, *params: Any
) -> ag.Tensor:
    """Return the differentiable sum of the real scalar `fn(shard, *params)` over the shards.

    Each shard is visited once, for its value and its gradients together, so backward needs no
    cluster. The bits depend on the order of the shards, and not on the workers. A second
    derivative for the parameters raises.

    Args:
        client: A Dask client, asynchronous or blocking.
        fn: A plain function. Tensors that it holds or closes over get gradients too.
        shards: A Dask array, whose blocks are the shards; or a list of arrays, futures or delayed
            values, or of tuples of those.
        params: Anything that can be pickled, such as tensors or a model.
    """
    transport.check_client(client)
    setting = Setting.for_call(fn)
    parcel, inputs, handles = pack((fn, params))
    request = _Request(client, setting, parcel, handles, _listed(shards))
    loss: ag.Tensor = await SumOver.apply(request, *inputs)
    return loss


def _listed(shards: Any) -> Any:
    if is_dask_collection(shards) and hasattr(type(shards), "to_delayed"):
        return shards
    if isinstance(shards, ag.Tensor) or (isinstance(shards, np.ndarray) and shards.dtype != object):
        raise TypeError(
            f"shards must be a Dask array or a list, not one {type(shards).__name__}, whose every "
            "row would be a task. Split it, as in np.array_split(data, 8), and pass the "
            "parameters after it."
        )
    unordered = isinstance(shards, Set | Mapping | str | bytes)
    if unordered or is_dask_collection(shards) or not isinstance(shards, Iterable):
        raise TypeError(
            f"shards must be a Dask array or a list, not {type(shards).__name__}. For one shard, "
            "pass [shard]."
        )
    if not (listed := list(shards)):
        raise ValueError("sum_over needs at least one shard, and got none.")
    return listed


@dataclasses.dataclass(frozen=True)
class _Shard:
    parcel: Parcel
    values: Values
    handles: list[Any]


@dataclasses.dataclass(frozen=True)
class _Request:
    client: Any
    setting: Setting
    parcel: Parcel
    handles: list[Any]
    shards: Any

    async def send(self, values: Values) -> _Part:
        shards, futures = await ag.to_thread(self._pack_shards)
        holders = await self.client.who_has(futures) if futures else {}

        def build(graph: transport.Graph) -> TaskRef:
            # A key of its own, so that it goes to the cluster once and then from worker to worker.
            job = graph.add(DataNode(graph.key("params"), Job(self.setting, self.parcel, values)))
            data, parts = graph.data_of(self.handles), []
            for index, shard in enumerate(shards):
                key, held = graph.key(self.setting.name, index), graph.data_of(shard.handles)
                visit = Task(key, _visit, job, data, index, shard.parcel, shard.values, held)
                # Left alone, Dask would as soon move a shard to the parameters.
                homes = (holders.get(getattr(handle, "key", None)) for handle in shard.handles)
                parts.append(graph.add(visit, prefer=next(filter(None, homes), ())))
            level = 0
            while len(parts) > 1:
                level += 1
                parts = [
                    graph.add(Task(graph.key("add", level, i), _add, *parts[i : i + _FAN_IN]))
                    for i in range(0, len(parts), _FAN_IN)
                ]
            return parts[0]

        total: _Part = await transport.compute(self.client, build)
        return total

    def _pack_shards(self) -> tuple[list[_Shard], list[Future[Any]]]:
        """The shards, and the futures that hold their data already."""
        given = self.shards
        if is_dask_collection(given):
            blocks = given.to_delayed()
            given = blocks.flat if isinstance(blocks, np.ndarray) else blocks
        shards, sources = [], {}
        for index, shard in enumerate(given):
            parcel, tensors, handles = pack(shard)
            if self.setting.recording and any(tensor.requires_grad for tensor in tensors):
                raise ag.NotDifferentiableError(
                    f"shard {index} holds a tensor that requires grad, and shards get no gradient. "
                    "Pass it as a parameter, use remote(), or pass t.detach()."
                )
            for handle in handles:
                if not isinstance(handle, Future | Delayed) and handle.npartitions > 1:
                    raise ValueError(
                        f"shard {index} holds a whole Dask collection. To pair the blocks of two "
                        "arrays, pass zip(x.to_delayed().flat, y.to_delayed().flat, strict=True)."
                    )
                sources[id(getattr(handle, "dask", handle))] = handle
            shards.append(_Shard(parcel, Values.of(tensors), handles))
        return shards, futures_of(list(sources.values()))  # type: ignore[no-untyped-call]


class SumOver(ag.Function):
    """From the tensors in a function and its parameters to the sum."""

    @staticmethod
    async def forward(ctx: Any, request: _Request, *inputs: ag.Tensor) -> Any:
        values = Values.of(inputs)
        loss, *grads = await transport.on_loop_of(request.client, lambda: request.send(values))
        ctx.grads = [None if grad is None else ag.tensor(grad, copy=False) for grad in grads]
        ctx.save_for_backward(*(x for x in inputs if x.requires_grad))
        return loss

    @staticmethod
    async def backward(ctx: Any, grad: ag.Tensor) -> list[ag.Tensor | None]:
        def scaled() -> list[ag.Tensor | None]:
            if ag.is_grad_enabled():  # create_graph
                inputs = ctx.saved_tensors
                return [x if x is None else grad * _Slope.apply(x, *inputs) for x in ctx.grads]
            if grad.item() == 0:  # contributes zero, even where a gradient is infinite
                return [
                    x if x is None else ag.tensor(np.zeros(x.shape, x.dtype)) for x in ctx.grads
                ]
            return [x if x is None or grad.item() == 1 else grad * x for x in ctx.grads]

        large = sum(x.size for x in ctx.grads if x is not None) >= _LARGE
        grads = iter(await ag.to_thread(scaled) if large and grad.item() != 1 else scaled())
        return [next(grads) if needed else None for needed in ctx.needs_input_grad]


class _Slope(ag.Function):
    """A gradient that depends on the parameters in a way that only the shards know."""

    @staticmethod
    def forward(ctx: Any, gradient: ag.Tensor, *inputs: ag.Tensor) -> ag.Tensor:
        return gradient

    @staticmethod
    def backward(ctx: Any, grad: ag.Tensor) -> NoReturn:
        raise ag.NotDifferentiableError(
            "sum_over visits each shard once, so it has no second derivative. Add up "
            "`await remote(client, fn, shard, *params)` over the shards instead."
        )


def _visit(
    job: Job, data: list[Any], index: int, parcel: Parcel, values: Values, held: list[Any]
) -> _Part:
    """On a worker: one shard's loss and gradients."""

    def work() -> _Part:
        (fn, params), inputs = job.open(data)
        wanted = [x for x in inputs if x.requires_grad and job.setting.recording]
        loss = _scalar(fn(parcel.copy().open(values.leaves(), resident(held)), *params))
        grads: Sequence[ag.Tensor | None] = [None] * len(wanted)
        if loss.requires_grad and job.setting.recording:
            refuse_strays(fn, [loss], inputs, [data, held])
            if wanted:
                grads = ag.grad_sync(loss, wanted, allow_unused=True)
        return [None if x is None else x.numpy() for x in (loss, *grads)]

    return job.run(work, index)


def _scalar(result: Any) -> ag.Tensor:
    if not isinstance(result, ag.Tensor | np.ndarray | np.number | int | float):
        raise TypeError(f"fn must return one real number, not {type(result).__name__}.")
    loss = result if isinstance(result, ag.Tensor) else ag.tensor(result)
    if loss.size != 1 or loss.dtype.kind not in "iuf":
        raise ValueError(
            f"fn must return one real number, not {loss.dtype} of shape {loss.shape}. Reduce it, "
            "as in np.sum(errors ** 2)."
        )
    return loss.reshape(()) if loss.ndim else loss


def _add(*parts: _Part) -> _Part:
    """On a worker: add parts from left to right."""
    totals: _Part = []
    with np.errstate(all="ignore"):
        for column in zip(*parts, strict=True):
            terms = [term for term in column if term is not None]
            totals.append(np.asarray(sum(terms[1:], terms[0])) if terms else None)
    return totals
