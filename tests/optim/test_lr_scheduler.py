"""Schedules. tests/peers follows PyTorch's epoch by epoch."""

import pytest

import agrad as ag
from agrad.optim import SGD
from agrad.optim.lr_scheduler import (
    CosineAnnealingLR,
    LambdaLR,
    LinearLR,
    LRScheduler,
    SequentialLR,
    StepLR,
)
from tests.optim.schedules import SCHEDULES
from tests.support import leaf


def sgd():
    return SGD([leaf(0.0)], lr=8)


def rates(*schedulers, epochs=6):
    found = []
    for _ in range(epochs):
        found.append(schedulers[0].optimizer.param_groups[0]["lr"])
        for scheduler in schedulers:
            scheduler.step()
    return found


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda o: LambdaLR(o, lambda epoch: epoch / 8), [0, 1, 2, 3, 4, 5]),
        (lambda o: StepLR(o, 2, 0.5), [8, 8, 4, 4, 2, 2]),
        (lambda o: LinearLR(o, 0.25, total_iters=3), [2, 4, 6, 8, 8, 8]),
        (lambda o: CosineAnnealingLR(o, 3, eta_min=4), [8, 7, 5, 4, 5, 7]),
        (
            lambda o: SequentialLR(o, [LinearLR(o, 0.5, 1, 2), StepLR(o, 2, 0.5)], [2]),
            [4, 6, 8, 8, 4, 4],
        ),
    ],
)
def test_a_schedule_sets_these_rates(make, expected):
    assert rates(make(sgd())) == pytest.approx(expected)


def test_two_schedules_on_one_optimiser_multiply():
    optimizer = sgd()
    both = LinearLR(optimizer, 0.25, total_iters=3), StepLR(optimizer, 2, 0.5)
    assert rates(*both) == pytest.approx([2, 4, 3, 4, 2, 2])


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_saved_schedule_goes_on_even_if_it_is_made_after_the_optimiser_is_loaded(name, tmp_path):
    scheduler = SCHEDULES[name](ag, sgd())
    rates(scheduler, epochs=5)
    state = {"optimizer": scheduler.optimizer.state_dict(), "scheduler": scheduler.state_dict()}
    expected = rates(scheduler, epochs=10)
    ag.save(state, tmp_path / "run")

    state, optimizer = ag.load(tmp_path / "run"), sgd()
    optimizer.load_state_dict(state["optimizer"])
    scheduler = SCHEDULES[name](ag, optimizer)
    scheduler.load_state_dict(state["scheduler"])
    assert rates(scheduler, epochs=10) == expected


@pytest.mark.parametrize("ours", ["step", "three"])
@pytest.mark.parametrize("theirs", ["cosine", "warm-up, cosine"])
def test_the_state_of_another_schedule_changes_nothing(ours, theirs):
    scheduler = SCHEDULES[ours](ag, sgd())
    before = scheduler.state_dict()
    with pytest.raises(ValueError, match="left as it was"):
        scheduler.load_state_dict(SCHEDULES[theirs](ag, sgd()).state_dict())
    assert scheduler.state_dict() == before


def test_a_function_that_raises_leaves_the_epoch():
    scheduler = LambdaLR(sgd(), lambda epoch: 1 / (1 - epoch))
    with pytest.raises(ZeroDivisionError):
        scheduler.step()
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (0, [8])


def test_a_group_that_was_added_later_is_not_skipped_in_silence():
    scheduler = StepLR(sgd(), 1)
    scheduler.optimizer.add_param_group({"params": [leaf(0.0)]})
    with pytest.raises(ValueError, match="new scheduler"):
        scheduler.step()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda o: StepLR([leaf(0.0)], 1), TypeError, "takes an optimiser"),
        (lambda o: StepLR(o, 0), ValueError, "step_size"),
        (lambda o: StepLR(o, 1, last_epoch=3), KeyError, "load_state_dict"),
        (lambda o: LinearLR(o, 0), ValueError, "LambdaLR"),
        (lambda o: LambdaLR(o, 0.5), ValueError, "function of the epoch"),
        (lambda o: SequentialLR(o, [StepLR(o, 1)], [3]), ValueError, "one between each two"),
        (lambda o: SequentialLR(o, [StepLR(sgd(), 1)], []), ValueError, "same optimiser"),
        (LRScheduler, NotImplementedError, "get_lr"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make(sgd())
