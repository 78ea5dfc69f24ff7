"""Code as a user would write it. mypy checks it, and it is not run.

An ignored error is one that must be reported: mypy objects to an `ignore` that is not needed.
"""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import agrad as ag
from agrad import Tensor, nn


def ops(x: Tensor) -> None:
    assert_type(ag.exp(x) + 1, Tensor)
    assert_type(ag.mean((x @ np.ones(3) - x[0]) ** 2), Tensor)
    assert_type(x.reshape(-1).sum(axis=0), Tensor)
    assert_type(x.grad, Tensor | None)
    assert_type(ag.split(x, 2), list[Tensor])
    assert_type(ag.unstack(x), tuple[Tensor, ...])
    assert_type(ag.meshgrid(x, x), tuple[Tensor, ...])
    assert_type(ag.atleast_2d(x), Tensor)
    assert_type(ag.atleast_2d(x, x), tuple[Tensor, ...])
    assert_type(ag.linspace(0, x, 5), Tensor)
    assert_type(ag.average(x, weights=x), Tensor)
    assert_type(ag.linalg.svd(x).S, Tensor)
    assert_type(ag.special.erf(x), Tensor)
    assert_type(nn.functional.relu(x), Tensor)
    ag.sum(x, axes=0)  # type: ignore[call-arg]


async def gradients(x: Tensor) -> None:
    assert_type(await ag.grad(x, [x]), tuple[Tensor, ...])
    assert_type(ag.grad_sync(x, x, create_graph=True), tuple[Tensor, ...])
    assert_type(await ag.grad(x, [x], allow_unused=True), tuple[Tensor | None, ...])
    x.backward()  # type: ignore[unused-coroutine]


class Scale(ag.Function):
    @staticmethod
    def forward(ctx: ag.FunctionContext, x: Tensor, *, k: int = 2) -> NDArray[np.float64]:
        ctx.k = k
        return np.array(k * x.numpy(), np.float64)

    @staticmethod
    def backward(ctx: ag.FunctionContext, grad: Tensor) -> Tensor:
        return grad * int(ctx.k)


class Twice(ag.Function):
    @staticmethod
    async def forward(ctx: ag.FunctionContext, x: Tensor) -> tuple[Tensor, Tensor]:
        return x, x


class Untyped(ag.Function):
    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        return x, "a label"


async def functions(x: Tensor, some: type[ag.Function]) -> None:
    assert_type(Scale.apply(x, k=3), Tensor)
    assert_type(await Twice.apply(x), tuple[Tensor, ...])
    assert_type(Untyped.apply(x), Any)
    assert_type(some.apply(x, 1), Any)
    Scale.apply(x, k="3")  # type: ignore[call-overload]


def loss(x: Tensor) -> Tensor:
    return ag.sum(x * x)


async def remote_loss(x: Tensor) -> Tensor:
    return loss(x)


async def transforms(x: Tensor, array: NDArray[Any]) -> None:
    assert_type(ag.func.grad(loss)(x), Tensor)
    assert_type(ag.func.grad(loss)(array), NDArray[Any])
    assert_type(ag.func.grad(loss)(2.0), Any)
    assert_type(await ag.func.grad(remote_loss)(x), Tensor)
    assert_type(ag.func.value_and_grad(loss)(x), tuple[Tensor, Tensor])
    assert_type(ag.func.jacobian(loss)(x), Tensor)
    assert_type(ag.func.hessian(loss)(x), Tensor)
    assert_type(ag.func.hvp(loss)(x, x), Tensor)
    assert_type(ag.func.jit(loss)(x), Tensor)
    assert_type(ag.func.vmap(loss)(x), Tensor)
    assert_type(await ag.func.batched(loss)(x), Tensor)
    assert_type(ag.checkpoint(loss, x), Tensor)
    assert_type(await ag.compute(loss, x), Tensor)
    await ag.compute(loss)  # type: ignore[call-arg]


class Remote(nn.Module):
    async def forward(self, x: Tensor, *, tries: int = 1) -> list[Tensor]:
        return [x]


async def layers(x: Tensor) -> None:
    assert_type(nn.Linear(1, 1).snapshot().eval()(x), Tensor)
    assert_type(nn.Sequential(nn.Identity())(x), Tensor)
    assert_type(nn.LSTM(1, 1)(x), tuple[Tensor, tuple[Tensor, Tensor]])
    assert_type(await Remote()(x, tries=2), list[Tensor])
    nn.Identity()(x)
    nn.MSELoss()(x)  # type: ignore[call-arg]
