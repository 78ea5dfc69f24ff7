"""One model's parameters in each library, behind one interface.

Each imports its library when it is made, so that a process holds only the one that it measures.
"""

import asyncio
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examples.benchmarks.models import Model, Network


class Peer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.params: list[Any]
        self.data: list[Any]
        self.params, self.data = model.arrays()
        self.xp: Any = np

    def forward(self) -> Any:
        return self.model.loss(self.xp, self.params, self.data)

    async def backward(self, loss: Any) -> None:
        raise NotImplementedError

    async def step(self) -> None:
        """Clear the gradients, then run forward and backward."""
        self.clear()
        await self.backward(self.forward())

    def clear(self) -> None:
        for param in self.params:
            param.grad = None

    def gradient(self) -> NDArray[Any] | None:
        return np.concatenate([param.grad.numpy().ravel()[:1000] for param in self.params])


class Agrad(Peer):
    def __init__(self, model: Model) -> None:
        import agrad as ag

        super().__init__(model)
        self.params = [ag.tensor(param, requires_grad=True) for param in self.params]
        self.data = [ag.tensor(array) for array in self.data]

    async def backward(self, loss: Any) -> None:
        await loss.backward()


class Torch(Peer):
    """PyTorch on the loop's own thread, which it holds meanwhile."""

    def __init__(self, model: Model) -> None:
        import torch

        super().__init__(model)
        self.xp = torch
        self.params = [torch.tensor(param, requires_grad=True) for param in self.params]
        self.data = [torch.tensor(array) for array in self.data]

    async def backward(self, loss: Any) -> None:
        loss.backward()


class TorchInThread(Torch):
    """PyTorch with the loop left free. A whole step takes one trip to a thread."""

    async def backward(self, loss: Any) -> None:
        await asyncio.to_thread(loss.backward)

    async def step(self) -> None:
        self.clear()
        await asyncio.to_thread(lambda: self.forward().backward())


class Hips(Peer):
    """HIPS autograd, which has no separate forward."""

    def __init__(self, model: Model) -> None:
        import autograd
        import autograd.numpy

        super().__init__(model)
        self._grads: Any = None
        self._grad = autograd.grad(
            lambda *params: model.loss(autograd.numpy, list(params), self.data),
            argnum=tuple(range(len(self.params))),
        )

    async def step(self) -> None:
        self._grads = None
        self._grads = self._grad(*self.params)

    def gradient(self) -> NDArray[Any]:
        return np.concatenate([grad.ravel()[:1000] for grad in self._grads])


class Products(Peer):
    """The floor: a network's matrix products alone, into arrays that already exist."""

    def __init__(self, model: Network) -> None:
        super().__init__(model)
        x, grad = self.data
        self._products = []
        for layer, weight in enumerate(self.params[::2]):
            pairs = [(x, weight), (x.T, grad), *([(grad, weight.T)] if layer else [])]
            self._products += [(a, b, a @ b) for a, b in pairs]

    async def step(self) -> None:
        for a, b, out in self._products:
            np.matmul(a, b, out=out)

    def gradient(self) -> None:
        return None
