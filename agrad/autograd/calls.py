"""`backward` and `grad` as functions, and what goes with them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, overload

from agrad.engine.backward.arguments import backward_call, grad_call, grad_results
from agrad.engine.backward.contexts import RUNNING
from agrad.engine.drivers import awaited, blocking
from agrad.engine.drivers.requests import UserCode
from agrad.graph.interpreter import unrepeatable
from agrad.graph.leaf import take_all
from agrad.primitives.operands import Operand
from agrad.tensors.core import Tensor
from agrad.tensors.gradients import snapshot

Tensors = Tensor | Iterable[Tensor]


async def backward(
    tensors: Tensors,
    grad_tensors: Operand | Sequence[Operand | None] | None = None,
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
    max_staleness: int | None = None,
) -> None:
    """`Tensor.backward` from several roots at once, as one call."""
    await awaited.run(
        backward_call(tensors, grad_tensors, retain_graph, create_graph, inputs, max_staleness)
    )


def backward_sync(
    tensors: Tensors,
    grad_tensors: Operand | Sequence[Operand | None] | None = None,
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
    max_staleness: int | None = None,
) -> None:
    """The blocking twin of `backward`."""
    blocking.run(
        backward_call(tensors, grad_tensors, retain_graph, create_graph, inputs, max_staleness)
    )


@overload
async def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Operand | Sequence[Operand | None] | None = None,
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: Literal[False] = False,
    max_staleness: int | None = None,
) -> tuple[Tensor, ...]: ...
@overload
async def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Operand | Sequence[Operand | None] | None = None,
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool,
    max_staleness: int | None = None,
) -> tuple[Tensor | None, ...]: ...
async def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Operand | Sequence[Operand | None] | None = None,
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
    max_staleness: int | None = None,
) -> tuple[Tensor | None, ...]:
    """Return the gradient of `outputs` for each of `inputs`, and touch no `.grad`.

    Only the nodes between the two run. With `allow_unused`, an input that the outputs do not
    depend on gets None instead of an error. The other arguments are `Tensor.backward`'s.
    """
    call, wanted = grad_call(
        outputs, inputs, grad_outputs, retain_graph, create_graph, allow_unused, max_staleness
    )
    await awaited.run(call)
    return grad_results(call, wanted, allow_unused)


@overload
def grad_sync(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Operand | Sequence[Operand | None] | None = None,
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: Literal[False] = False,
    max_staleness: int | None = None,
) -> tuple[Tensor, ...]: ...
@overload
def grad_sync(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Operand | Sequence[Operand | None] | None = None,
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool,
    max_staleness: int | None = None,
) -> tuple[Tensor | None, ...]: ...
def grad_sync(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Operand | Sequence[Operand | None] | None = None,
    *,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
    max_staleness: int | None = None,
) -> tuple[Tensor | None, ...]:
    """The blocking twin of `grad`.

    >>> x = ag.tensor(3.0, requires_grad=True)
    >>> (slope,) = ag.grad_sync(x * x * x, x, create_graph=True)
    >>> slope.item(), ag.grad_sync(slope, x)[0].item()
    (27.0, 18.0)
    """
    call, wanted = grad_call(
        outputs, inputs, grad_outputs, retain_graph, create_graph, allow_unused, max_staleness
    )
    blocking.run(call)
    return grad_results(call, wanted, allow_unused)


def take_grads(tensors: Tensors, *, clear: bool = True) -> list[Tensor | None]:
    """Read, and by default clear, `.grad` of many tensors at one instant.

    Whatever other threads do, each call's gradients are all in the result, or all left for the
    next. This is how an optimiser applies each exactly once.
    """
    unrepeatable("reads .grad")
    if isinstance(tensors, Tensor):
        tensors = [tensors]
    leaves = [tensor._accumulator() for tensor in tensors]
    grads = iter(take_all([leaf for leaf in leaves if leaf is not None], clear))
    return [None if leaf is None else snapshot(next(grads)) for leaf in leaves]


def queue_callback(callback: Callable[[], Any]) -> None:
    """From a hook or a `Function.backward`: run `callback()` once this call has committed.

    It may be async, queue more callbacks, and start calls. If the call fails, it never runs.
    """
    visit = RUNNING.get()
    if visit is None or not visit.call.open:
        raise RuntimeError(
            "queue_callback() needs a call to attach to. Use it inside a hook, a "
            "Function.backward or another callback."
        )
    if not callable(callback):
        raise TypeError(f"a callback must be a function, not {type(callback).__name__}.")
    visit.call.transaction.queue(UserCode("a queued callback", callback), visit.path)
