import asyncio
import copy
import pickle
import threading
import weakref

import numpy as np
import pytest

import agrad as ag
from agrad import nn


def doubled(module, args, output):
    return output * 2


def keeper(seen):
    return lambda module, args, output: seen.append(output)


def test_hooks_replace_arguments_and_outputs_in_order_until_removed():
    layer = nn.Identity()
    with (
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1),
        layer.register_forward_hook(doubled),
        layer.register_forward_hook(lambda module, args, output: output + args[0], prepend=True),
    ):
        assert layer(2) == 12
    assert layer(2) == 2


def test_hooks_may_see_and_replace_keyword_arguments():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda _, a, k: (a, {"input": k["x"]}), with_kwargs=True)
    layer.register_forward_hook(lambda _, a, k, output: (k, output), with_kwargs=True)
    assert layer(x=3) == ({"input": 3}, 3)
    layer.register_forward_pre_hook(lambda _, a, k: k, with_kwargs=True)
    with pytest.raises(TypeError, match=r"a pair \(args, kwargs\)"):
        layer(x=3)


async def test_a_hook_gets_the_awaited_output_of_an_async_forward():
    class Later(nn.Module):
        async def forward(self, x):
            return x

    layer = Later()
    layer.register_forward_hook(doubled)
    assert await layer(4) == 8


def test_an_async_hook_is_refused():
    async def hook(module, args, output): ...

    with pytest.raises(TypeError, match="plain function"):
        nn.ReLU().register_forward_hook(hook)


async def inline(function, *args):
    return function(*args)


@pytest.mark.parametrize("way", [inline, ag.compute, ag.to_thread, asyncio.to_thread])
async def test_a_task_only_hook_sees_its_own_tasks_calls_alone(way):
    layer, barrier = nn.Identity(), asyncio.Barrier(3)

    async def request(number):
        seen = []
        with layer.register_forward_hook(keeper(seen), task_only=True):
            await barrier.wait()
            await way(layer, number)
            await barrier.wait()
        return seen

    assert await asyncio.gather(*map(request, range(3))) == [[0], [1], [2]]


@pytest.mark.parametrize("way", [inline, ag.compute, ag.to_thread])
async def test_a_task_only_hook_does_not_see_a_task_that_its_own_creates(way):
    layer, seen = nn.Identity(), []
    with layer.register_forward_hook(keeper(seen), task_only=True):
        await asyncio.create_task(way(layer, "child"))
        layer("parent")
    assert seen == ["parent"]


async def test_threads_that_register_task_only_hooks_see_their_own_calls_alone():
    layer, barrier = nn.Identity(), threading.Barrier(2)

    def request(number):
        seen = []
        with layer.register_forward_hook(keeper(seen), task_only=True):
            barrier.wait(30)
            layer(number)
            barrier.wait(30)
        return seen

    assert await asyncio.gather(*(asyncio.to_thread(request, n) for n in range(2))) == [[0], [1]]


def test_a_removed_hook_keeps_no_activation():
    layer, seen = nn.ReLU(), []
    with layer.register_forward_hook(keeper(seen), task_only=True):
        activation = weakref.ref(layer(np.ones(2)))
    del seen
    assert activation() is None


def test_a_snapshot_has_the_hooks_of_its_instant_and_keeps_its_own_to_itself():
    layer = nn.Identity()
    hook = layer.register_forward_hook(doubled)
    twin = layer.snapshot()
    twin.register_forward_hook(lambda module, args, output: output + 1)
    assert (layer(3), twin(3)) == (6, 7)
    hook.remove()
    assert (layer(3), twin(3)) == (3, 4)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
async def test_a_copy_takes_along_the_hooks_that_belong_to_no_task(clone):
    layer = nn.Identity()
    with layer.register_forward_hook(doubled), layer.register_forward_hook(doubled, task_only=True):
        other = clone(layer)
    assert (layer(3), other(3)) == (3, 6)
