"""`remote`: a function on a worker, as one node whose backward is another remote call."""

from __future__ import annotations

import contextlib
import dataclasses
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import Task, TaskRef
from distributed import Client

import agrad as ag
from agrad.distributed import transport
from agrad.distributed.global_tensors import refuse_strays
from agrad.distributed.parcels import Parcel, Values, pack
from agrad.distributed.worker import Job, Setting


async def remote(
    client: Client,
    fn: Callable[..., Any],
    /,
    *args: Any,
    workers: str | int | Iterable[str | int] | None = None,
) -> Any:
    """Run `fn(*args)` on a worker, and record it as one node.

    The worker keeps no graph. Backward runs `fn` again with the same random draws, and raises if
    that gives another result. Higher derivatives work.

    Args:
        client: A Dask client, asynchronous or blocking. It must stay open until backward is done.
        fn: A plain function or a model. Tensors that it holds or closes over get gradients too.
        args: Anything that can be pickled, with tensors at any depth. A Dask future or collection
            arrives as its data.
        workers: Addresses, names or hosts of the workers to run on. If they all leave the cluster
            before the node is finished with, another worker stands in.

    Returns:
        What `fn` returned, with its tensors connected to the graph. A bare array or NumPy scalar
        becomes a tensor.
    """
    transport.check_client(client)
    if workers is not None:
        workers = [workers] if isinstance(workers, str | int) else list(workers)
    return await _call(_Route(client, workers, must_exist=True), Setting.for_call(fn), fn, args)


@dataclasses.dataclass(frozen=True)
class _Route:
    client: Client
    workers: list[str | int] | None
    must_exist: bool

    async def send(self, job: Job, handles: list[Any]) -> Any:
        def build(graph: transport.Graph) -> TaskRef:
            return graph.add(Task(graph.key(job.setting.name), _run, job, graph.data_of(handles)))

        if self.workers is not None:
            if present := await transport.addresses(self.client, self.workers):
                with contextlib.suppress(transport.Stranded):
                    return await transport.compute(self.client, build, present)
            elif self.must_exist:
                raise ValueError(
                    f"the cluster has no worker among {self.workers}. Give a worker's address, "
                    "name or host, or workers=None for any."
                )
        return await transport.compute(self.client, build)


class _Request(NamedTuple):
    route: _Route
    setting: Setting
    parcel: Parcel
    handles: list[Any]


@dataclasses.dataclass(frozen=True)
class _Reply:
    parcel: Parcel
    values: Values
    checksum: int

    def __sizeof__(self) -> int:
        return self.parcel.__sizeof__() + self.values.__sizeof__()


async def _call(route: _Route, setting: Setting, fn: Any, args: tuple[Any, ...]) -> Any:
    parcel, inputs, handles = pack((fn, args))
    result: Any  # a parcel, and not a tensor
    result, *outputs = await Remote.apply(_Request(route, setting, parcel, handles), *inputs)
    return result.open(outputs)


class Remote(ag.Function):
    """From the tensors in a function and its arguments to the tensors in its result."""

    @staticmethod
    async def forward(ctx: Any, request: _Request, *inputs: ag.Tensor) -> tuple[Any, ...]:
        route, setting, parcel, handles = request
        if parcel.arrays and any(ctx.needs_input_grad):
            parcel = await ag.to_thread(parcel.copy)  # their owner may write them before backward
        job = Job(setting, parcel, Values.of(inputs))
        reply = await transport.on_loop_of(route.client, lambda: route.send(job, handles))

        outputs = [ag.tensor(array, copy=False) for array in reply.values.arrays]
        ctx.request, ctx.checksum = request._replace(parcel=parcel), reply.checksum
        ctx.differentiable = reply.values.requires_grad
        ctx.save_for_backward(*inputs)
        ctx.mark_non_differentiable(
            *(x for x, recorded in zip(outputs, ctx.differentiable, strict=True) if not recorded)
        )
        return reply.parcel, *outputs

    @staticmethod
    async def backward(ctx: Any, _: None, *grads: ag.Tensor) -> tuple[Any, ...]:
        route, setting, parcel, handles = ctx.request
        used = [g for g, recorded in zip(grads, ctx.differentiable, strict=True) if recorded]
        # Grad mode is on here under create_graph, and then this call is recorded like any other.
        input_grads = await _call(
            dataclasses.replace(route, must_exist=False),
            dataclasses.replace(setting, recording=ag.is_grad_enabled()),
            _pull_back,
            (setting.name, parcel, ctx.saved_tensors, handles, ctx.checksum, used),
        )
        return None, *input_grads


def _run(job: Job, data: list[Any]) -> _Reply:
    """On a worker: the task of a forward or a backward."""

    def work() -> _Reply:
        (fn, args), inputs = job.open(data)
        parcel, outputs = _evaluate(fn, args)
        recorded = [x for x in outputs if x.requires_grad]
        if not job.setting.recording or not recorded:
            return _Reply(parcel, Values.of(outputs), 0)
        refuse_strays(fn, recorded, inputs, data)
        return _Reply(parcel, Values.of(outputs), _checksum(recorded))

    return job.run(work)


def _evaluate(fn: Any, args: tuple[Any, ...]) -> tuple[Parcel, list[ag.Tensor]]:
    result = fn(*args)
    if isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "biufc":
        result = ag.tensor(result)
    parcel, outputs, handles = pack(result)
    if handles:
        raise TypeError("fn returned a Dask future or collection. Return its data instead.")
    return parcel, outputs


def _pull_back(
    name: str,
    parcel: Parcel,
    inputs: Sequence[ag.Tensor],
    data: Sequence[Any],
    checksum: int,
    grads: Sequence[ag.Tensor],
) -> list[ag.Tensor | None]:
    """On a worker: repeat a forward, and return the gradient of each of its inputs."""
    wanted = [x.requires_grad for x in inputs]
    with ag.enable_grad():
        _, outputs = _evaluate(*parcel.open(inputs, data))
    outputs = [x for x in outputs if x.requires_grad]
    if _checksum(outputs) != checksum:
        raise RuntimeError(
            f"`{name}` gave another result when backward ran it again, so its gradient would be "
            "wrong. Draw random numbers from agrad.nn.generator(), and pass whatever changes as an "
            "argument. If the workers differ in CPU or BLAS threads, choose one with workers=."
        )
    found = iter(
        ag.grad_sync(
            outputs,
            [x for x, want in zip(inputs, wanted, strict=True) if want],
            grads,
            create_graph=ag.is_grad_enabled(),
            allow_unused=True,
        )
    )
    return [next(found) if want else None for want in wanted]


def _checksum(tensors: Sequence[ag.Tensor]) -> int:
    checksum = 0
    for tensor in tensors:
        array = tensor.numpy()
        if array.dtype.char in "gG":  # long doubles have padding, with anything in it
            array = array.astype(complex)
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum
