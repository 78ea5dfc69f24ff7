"""A program's checkpoints change no bit of a value, a gradient or what a hook is given."""

import asyncio

import pytest

import agrad as ag
from tests.stress.checkpoint_programs import Run
from tests.stress.sizes import PROGRAMS

BATCH = 100


def direct(function, *args):
    return function(*args)


@pytest.mark.filterwarnings("ignore::agrad.StaleGradientWarning")
@pytest.mark.parametrize("batch", range(max(1, PROGRAMS // 10 // BATCH)))
def test_checkpointed_programs_agree_with_plain_ones(batch):
    with asyncio.Runner() as runner:
        for seed in range(batch * BATCH, (batch + 1) * BATCH):
            plain = runner.run(Run(seed, direct).make_calls())
            assert runner.run(Run(seed, ag.checkpoint).make_calls()) == plain, f"seed {seed}"
