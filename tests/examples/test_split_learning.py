"""The split-learning example, over real sockets."""

import asyncio
import contextlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from agrad.nn import functional as F
from examples.split_learning import BackHalf, Peer, gradients, halves, split_loss, start_peer

IMAGES = np.random.default_rng(0).random((24, 64))
LABELS = np.arange(24) % 10


@contextlib.asynccontextmanager
async def peer_on_this_loop(pause):
    """A peer whose backward the test can hold. Its links have all ended when the block has."""
    back = BackHalf(pause)
    async with asyncio.TaskGroup() as links:

        def accept(reader, writer):
            links.create_task(back.serve(reader, writer))

        async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
            yield Peer(server.sockets[0].getsockname()[1]), back.network


async def in_one_process():
    front, back = halves()
    await F.cross_entropy(back(front(IMAGES)), LABELS).backward()
    return gradients(front), gradients(back)


def assert_match(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.keys() == theirs.keys() >= {"0.weight", "0.bias"}
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=tolerance)


async def test_two_processes_get_the_bits_of_one():
    front, _ = halves()
    async with start_peer() as (peer, process):
        async with split_loss(front, peer, IMAGES, LABELS) as loss:
            await loss.backward()
        found = gradients(front), await peer.step()

    assert_match(found, await in_one_process(), tolerance=0)
    assert process.returncode == 0


async def test_eight_remote_branches_are_all_under_way_at_once():
    front, _ = halves()
    async with (
        asyncio.timeout(60),
        peer_on_this_loop(asyncio.Barrier(8).wait) as (peer, back),
        split_loss(front, peer, IMAGES, LABELS, branches=8) as loss,
    ):
        await loss.backward()

    assert_match((gradients(front), gradients(back)), await in_one_process(), tolerance=1e-6)


async def test_a_peer_that_dies_gives_an_error_and_no_partial_gradient():
    front, _ = halves()
    async with (
        start_peer(delay=3600) as (peer, process),
        split_loss(front, peer, IMAGES, LABELS, branches=2) as loss,
    ):
        local = front(IMAGES)
        local.register_hook(lambda grad: process.kill())
        with pytest.raises(ConnectionError, match="the peer died"):
            await (loss + local.sum()).backward()

    assert gradients(front) == {}


async def test_a_call_that_fails_after_the_peer_has_answered_changes_neither_half():
    front, _ = halves()
    next(iter(front.parameters())).register_hook(lambda grad: 1 / 0)
    async with (
        peer_on_this_loop(lambda: asyncio.sleep(0)) as (peer, back),
        split_loss(front, peer, IMAGES, LABELS) as loss,
    ):
        with pytest.raises(ZeroDivisionError):
            await loss.backward()

    assert gradients(front) == gradients(back) == {}


def test_one_command_runs_it_all():
    command = [sys.executable, "-W", "error", "examples/split_learning.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    first, *_, last = map(float, re.findall(r"loss (\S+)", done.stdout))
    assert last < first / 4
    assert "one process: 0\n" in done.stdout
    assert re.search(r"8 remote branches of 50 ms each: \d+ ms", done.stdout)
    assert "ConnectionError" in done.stdout
    assert "written by that call: 0\n" in done.stdout
