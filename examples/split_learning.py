"""One network in two processes. An async `Function` sends activations over and gradients back.

    pip install ".[examples]"
    python examples/split_learning.py

This process has the images, the labels and the front half of the network. It starts a peer, which
has the back half.
"""

import argparse
import asyncio
import contextlib
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

import agrad as ag
from agrad import nn
from agrad.nn import functional as F

LEARNING_RATE = 0.3
BRANCHES, BRANCH_SECONDS = 8, 0.05

Array = NDArray[Any]


def halves() -> tuple[nn.Module, nn.Module]:
    """The front and the back of the network, with the same weights in every process."""
    nn.manual_seed(0)
    front = nn.Sequential(nn.Linear(64, 32), nn.Tanh())
    return front, nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 10))


class Link:
    """A connection that carries named arrays. The peer keeps a graph for as long as it is open."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def send(self, **arrays: Array) -> None:
        # safetensors would write an array that is not contiguous in the wrong order.
        data = safetensors.numpy.save({k: np.asarray(v, order="C") for k, v in arrays.items()})
        with self._naming_the_peer():
            self._writer.write(len(data).to_bytes(8) + data)
            await self._writer.drain()

    async def receive(self) -> dict[str, Array]:
        with self._naming_the_peer():
            size = int.from_bytes(await self._reader.readexactly(8))
            return safetensors.numpy.load(await self._reader.readexactly(size))

    async def ask(self, **arrays: Array) -> dict[str, Array]:
        await self.send(**arrays)
        return await self.receive()

    @staticmethod
    @contextlib.contextmanager
    def _naming_the_peer() -> Iterator[None]:
        try:
            yield
        except (asyncio.IncompleteReadError, ConnectionError) as error:
            raise ConnectionError("the peer died or hung up in the middle of a step.") from error


class Remote(ag.Function):
    """The back half, as one op in the front half's graph."""

    @staticmethod
    async def forward(ctx: ag.FunctionContext, activations: ag.Tensor, link: Link) -> Array:
        ctx.link = link
        return (await link.ask(activations=activations.numpy()))["logits"]

    @staticmethod
    async def backward(ctx: ag.FunctionContext, grad: ag.Tensor) -> tuple[Array, None]:
        answer = await ctx.link.ask(grad=grad.numpy())
        # A callback runs only if this call commits, so a call that fails changes neither half.
        ag.queue_callback(ctx.link.ask)
        return answer["grad"], None


class BackHalf:
    """What the peer runs. A link is for one forward and backward, or for one step."""

    def __init__(self, pause: Callable[[], Awaitable[object]]) -> None:
        _, self.network = halves()
        self._optimizer = ag.optim.SGD(self.network.parameters(), lr=LEARNING_RATE)
        self._pause = pause  # stands in for a slow network, in every backward

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        link = Link(reader, writer)
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            request = await link.receive()
            if "activations" in request:
                await self._forward_and_backward(link, request["activations"])
            else:
                await link.send(**await ag.compute(self._step))

    async def _forward_and_backward(self, link: Link, activations: Array) -> None:
        x, weights = ag.tensor(activations, requires_grad=True), list(self.network.parameters())
        logits = await ag.compute(self.network.snapshot(), x)
        request = await link.ask(logits=logits.numpy())
        await self._pause()
        x_grad, *weight_grads = await ag.grad(logits, [x, *weights], request["grad"])
        await link.ask(grad=x_grad.numpy())  # answered once the front half has committed
        await ag.backward(weights, weight_grads)  # adds them to .grad
        await link.send()

    def _step(self) -> dict[str, Array]:
        applied = gradients(self.network)
        if applied:
            self._optimizer.step()
        return applied


class Peer(NamedTuple):
    """The front half's way to the back half."""

    port: int

    @contextlib.asynccontextmanager
    async def link(self) -> AsyncIterator[Link]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        with contextlib.closing(writer):
            yield Link(reader, writer)

    async def step(self) -> dict[str, Array]:
        """Have it update its weights. Returns the gradients that it applied."""
        async with self.link() as link:
            return await link.ask()


@contextlib.asynccontextmanager
async def start_peer(delay: float = 0) -> AsyncIterator[tuple[Peer, asyncio.subprocess.Process]]:
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, __file__, f"--as-peer={delay}"]
    # In a session of its own, the peer gets no Ctrl-C. It ends when its stdin closes.
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, start_new_session=True
    )
    try:
        port = await process.stdout.readline()
        if not port:
            raise RuntimeError("the peer did not start. Its own error is above.")
        yield Peer(int(port)), process
    finally:
        process.stdin.close()
        await process.wait()


async def be_peer(delay: float) -> None:
    back = BackHalf(lambda: asyncio.sleep(delay))
    async with await asyncio.start_server(back.serve, "127.0.0.1", 0) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)  # until the other process closes it, or dies


def gradients(network: nn.Module) -> dict[str, Array]:
    return {name: w.grad.numpy() for name, w in network.named_parameters() if w.grad is not None}


@contextlib.asynccontextmanager
async def split_loss(
    front: nn.Module, peer: Peer, images: Array, labels: Array, branches: int = 1
) -> AsyncIterator[ag.Tensor]:
    """The loss through both halves, with the batch spread over so many remote branches.

    Call its `backward()` inside the block, while the links are open.
    """
    async with contextlib.AsyncExitStack() as stack:
        logits = []
        for part in np.array_split(images, branches):
            link = await stack.enter_async_context(peer.link())
            logits.append(await Remote.apply(await ag.compute(front, part), link))
        yield F.cross_entropy(np.concatenate(logits), labels)


async def compare_and_train(images: Array, labels: Array) -> None:
    front, back = halves()
    await F.cross_entropy(back(front(images)), labels).backward()
    expected = gradients(front), gradients(back)

    front, _ = halves()
    optimizer = ag.optim.SGD(front.parameters(), lr=LEARNING_RATE)
    async with start_peer() as (peer, _):
        for step in range(101):
            async with split_loss(front, peer, images, labels) as loss:
                await loss.backward()
            found = gradients(front), await peer.step()
            await ag.compute(optimizer.step)
            if step == 0:
                pairs = zip(expected, found, strict=True)
                gap = max(abs(one[name] - two[name]).max() for one, two in pairs for name in one)
                print(f"Largest difference from the gradients of one process: {gap:g}")
            if step % 50 == 0:
                print(f"Step {step:3}: loss {loss.item():.3f}")


async def overlap_and_die(images: Array, labels: Array) -> None:
    front, _ = halves()
    async with start_peer(BRANCH_SECONDS) as (peer, process):
        times = []
        for _ in range(5):
            async with split_loss(front, peer, images, labels, BRANCHES) as loss:
                start = time.perf_counter()
                await loss.backward()
                times.append(time.perf_counter() - start)
        print(
            f"Backward through {BRANCHES} remote branches of {BRANCH_SECONDS * 1e3:.0f} ms each: "
            f"{statistics.median(times) * 1e3:.0f} ms (median of {len(times)})"
        )

        front, _ = halves()
        async with split_loss(front, peer, images, labels, BRANCHES) as loss:
            loss.register_hook(lambda grad: process.kill())
            try:
                await loss.backward()
            except ConnectionError as error:
                print(f"Killing the peer during backward raises ConnectionError: {error}")
        print(f"Gradients written by that call: {len(gradients(front))}")


async def demonstrate() -> None:
    from sklearn.datasets import load_digits  # slow to import, and the peer has no use for it

    images, labels = load_digits(return_X_y=True)
    await compare_and_train(images[:256] / 16, labels[:256])
    await overlap_and_die(images[:256] / 16, labels[:256])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--as-peer", type=float, help=argparse.SUPPRESS)
    delay = parser.parse_args().as_peer
    if sys.platform == "win32":
        from asyncio import run
    else:
        from uvloop import run
    try:
        run(demonstrate() if delay is None else be_peer(delay))
    except KeyboardInterrupt:
        sys.exit("Stopped.")


if __name__ == "__main__":
    main()
