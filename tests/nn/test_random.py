import asyncio

import numpy as np
import pytest
import trio

import agrad as ag
from agrad import nn
from agrad.nn import functional as F


def mask():
    return F.dropout(np.ones(64)).numpy().tobytes()


async def test_a_task_draws_the_same_however_the_tasks_interleave():
    async def draw(turns):
        masks = []
        for _ in range(3):
            masks.append(mask())
            for _ in range(turns):
                await asyncio.sleep(0)
        return masks

    async def experiment(*turns):
        nn.manual_seed(0)
        return [*await asyncio.gather(*map(draw, turns)), [mask()]]

    first = await experiment(0, 1, 5)
    assert first == await experiment(4, 2, 0)
    assert len({drawn for masks in first for drawn in masks}) == 10


async def test_a_task_neither_reseeds_nor_advances_its_creator():
    async def meddle():
        mask()
        nn.manual_seed(1)

    nn.manual_seed(0)
    alone = mask()
    nn.manual_seed(0)
    await asyncio.create_task(meddle())
    assert mask() == alone


async def test_a_thread_goes_on_with_the_draws_of_its_task():
    nn.manual_seed(0)
    expected = [mask(), mask()]
    nn.manual_seed(0)
    assert [await ag.to_thread(mask), mask()] == expected


async def test_a_saved_state_covers_tasks_that_are_created_later():
    async def draw():
        return mask()

    nn.manual_seed(0)
    await asyncio.gather(draw(), draw())
    state = nn.get_rng_state()
    expected = mask(), await asyncio.gather(draw(), draw())
    nn.set_rng_state(state)
    assert (mask(), await asyncio.gather(draw(), draw())) == expected


def test_a_seed_that_is_set_before_the_loop_starts_holds_inside(run):
    async def draw():
        return mask()

    def experiment(seed):
        nn.manual_seed(seed)
        return run(draw())

    assert experiment(0) == experiment(0) != experiment(1)


def test_trio_tasks_have_their_own_generators():
    found = []

    async def ask():
        found.append(nn.generator())

    async def main():
        nn.manual_seed(0)
        await ask()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask)
        await ask()

    trio.run(main)
    assert found[0] is found[2] is not found[1]


def test_a_foreign_state_is_refused():
    with pytest.raises(ValueError, match="manual_seed"):
        nn.set_rng_state(ag.tensor(np.zeros(8, np.uint8)))


async def test_tasks_whose_first_draw_is_on_a_thread_share_no_generator():
    async def draw():
        return mask()

    nn.manual_seed(0)
    expected = await asyncio.gather(draw(), draw()), mask()
    nn.manual_seed(0)
    assert (await asyncio.gather(ag.to_thread(mask), ag.to_thread(mask)), mask()) == expected
