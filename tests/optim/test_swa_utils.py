import asyncio
import copy
import pickle

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.optim.swa_utils import AveragedModel, get_ema_avg_fn, get_ema_multi_avg_fn


def model_of(size=1):
    model = nn.Module()
    model.w = nn.Parameter(np.zeros(size))
    model.register_buffer("scale", ag.tensor([0.0]))
    model.register_buffer("count", ag.tensor([0]))
    return model


def feed(average, model, *values):
    for value in values:
        model.load_state_dict({k: np.full(x.shape, value) for k, x in model.state_dict().items()})
        average.update_parameters(model)
    return [tensor.numpy().flat[0] for tensor in average.state_dict().values()]


@pytest.mark.parametrize(
    ("options", "w", "scale"),
    [
        ({}, 8, 12),
        ({"use_buffers": True}, 8, 8),
        ({"avg_fn": get_ema_avg_fn(0.5)}, 9, 12),
        ({"multi_avg_fn": get_ema_multi_avg_fn(0.5)}, 9, 12),
        ({"avg_fn": lambda average, weight, count: average + count}, 7, 12),
    ],
)
def test_weights_are_averaged_and_the_rest_is_copied(options, w, scale):
    model = model_of()
    assert feed(AveragedModel(model, **options), model, 4, 8, 12) == [3, w, scale, 12]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_like_the_original(clone):
    model = model_of()
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5))
    feed(average, model, 4)
    assert feed(clone(average), model, 8) == feed(average, model, 8) == [2, 6, 8, 8]


def test_an_update_leaves_the_gradients_of_both_models():
    model = model_of()
    average = AveragedModel(model)
    model.w.grad, average.module.w.grad = [1.0], [2.0]
    feed(average, model, 4)
    assert (model.w.grad.item(), average.module.w.grad.item()) == (1, 2)


async def test_concurrent_updates_apply_in_the_order_in_which_they_began():
    model = model_of(200_000)
    average = AveragedModel(model, avg_fn=lambda average, weight, count: 10 * average + weight)
    await asyncio.gather(*(ag.compute(feed, average, model, digit) for digit in range(1, 7)))
    assert (average.n_averaged.item(), average.module.w[0].item()) == (6, 123456)


def test_an_update_that_raises_is_not_counted():
    model = model_of()
    average = AveragedModel(model, avg_fn=lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        feed(average, model, 4, 8)
    assert (average.n_averaged.item(), average.module.w.item()) == (1, 4)


def test_another_model_is_refused():
    with pytest.raises(ValueError, match=r"differ in \('w', \(1,\)\)"):
        AveragedModel(model_of()).update_parameters(model_of(2))
