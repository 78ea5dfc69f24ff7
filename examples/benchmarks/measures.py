"""Ways to measure a peer on a model. Each prepares, and returns what takes one sample."""

import asyncio
import resource
import sys
import time
from collections.abc import Callable, Coroutine
from typing import Any

import numpy as np
import uvloop

from examples.benchmarks.harness import Sample
from examples.benchmarks.models import Model
from examples.benchmarks.peers import Peer

_BEAT_SECONDS = 0.001


def on_uvloop(sample: Callable[[], Coroutine[Any, Any, Sample]]) -> Callable[[], Sample]:
    loop = uvloop.new_event_loop()  # one for all rounds, so that its threads stay warm
    return lambda: loop.run_until_complete(sample())


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def speed(kind: type[Peer], model: Model, steps: int, tasks: int = 1) -> Callable[[], Sample]:
    """The time of one step, when `tasks` tasks each take `steps` with a model of their own."""
    peers = [kind(model) for _ in range(tasks)]

    async def work(peer: Peer, steps: int) -> None:
        for _ in range(steps):
            await peer.step()

    async def sample() -> Sample:
        await work(peers[0], 1)  # wakes the library's threads after the others' turns
        start = time.perf_counter()
        await asyncio.gather(*(work(peer, steps) for peer in peers))
        each = (time.perf_counter() - start) / (steps * tasks)
        return Sample({"ms": each * 1e3}, peers[0].gradient())

    return on_uvloop(sample)


def memory(kind: type[Peer], model: Model) -> Callable[[], Sample]:
    """How far one step raises the peak of a process that has already loaded its library."""
    peer = kind(model)

    async def sample() -> Sample:
        before = peak_megabytes()
        await peer.step()
        return Sample({"MB": peak_megabytes() - before}, peer.gradient())

    return on_uvloop(sample)


def stalls(kind: type[Peer], model: Model, steps: int, keep: bool) -> Callable[[], Sample]:
    """How late a 1 ms heartbeat is during backward. With `keep`, it adds to earlier gradients."""
    peer = kind(model)

    async def sample() -> Sample:
        late: list[float] = []
        if keep:
            await peer.step()
        for _ in range(steps):
            if not keep:
                peer.clear()
            loss = peer.forward()
            await asyncio.sleep(_BEAT_SECONDS)  # the loop's clock has stood still during forward
            call = asyncio.ensure_future(peer.backward(loss))
            while not call.done():
                start = time.perf_counter()
                await asyncio.sleep(_BEAT_SECONDS)
                late.append((time.perf_counter() - start - _BEAT_SECONDS) * 1e3)
            call.result()
            del loss
        figures = {"worst ms": max(late), "99% ms": float(np.percentile(late, 99))}
        return Sample(figures, peer.gradient())

    return on_uvloop(sample)


def latency(kind: type[Peer], model: Model, load: Model, others: int) -> Callable[[], Sample]:
    """The median time of a step of `model` that arrives while `others` backwards of `load` run."""
    probe, busy = kind(model), [kind(load) for _ in range(others)]
    pauses = np.random.default_rng(0)

    async def sample() -> Sample:
        for peer in busy:
            peer.clear()
        losses = [peer.forward() for peer in busy]
        calls = [asyncio.ensure_future(p.backward(x)) for p, x in zip(busy, losses, strict=True)]
        times: list[float] = []
        while len(times) < 15:
            await asyncio.sleep(pauses.uniform(0.01, 0.03))
            if times and any(call.done() for call in calls):
                break
            start = time.perf_counter()
            await probe.step()
            times.append(time.perf_counter() - start)
        await asyncio.gather(*calls)
        return Sample({"ms": float(np.median(times)) * 1e3}, probe.gradient())

    return on_uvloop(sample)
