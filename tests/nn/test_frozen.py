"""Frozen weights cost no gradient work and no copies."""

import tracemalloc
import weakref

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.nn import functional as F

USES = {
    "linear": ((1000, 1000), (1, 1000), F.linear),
    "transposed": ((1000, 1000), (1, 1000), lambda x, w: F.linear(x, w.T, w[0])),
    "embedding": ((1000, 1000), (1, 1000), lambda x, w: x * F.embedding([3], w)),
    "conv2d": ((500, 500, 2, 2), (1, 500, 2, 2), F.conv2d),
}


def peak_bytes(use, frozen):
    weight_shape, shape, function = USES[use]
    weight = nn.Parameter(np.ones(weight_shape, np.float32), requires_grad=not frozen)
    x = ag.tensor(np.ones(shape, np.float32), requires_grad=True)
    tracemalloc.start()
    try:
        function(x, weight).sum().backward_sync()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.grad is not None
    assert (weight.grad is None) == frozen
    return peak


@pytest.mark.parametrize("use", USES)
def test_nothing_of_a_frozen_weights_size_is_allocated(use):
    assert peak_bytes(use, frozen=True) < 400_000 < 4_000_000 <= peak_bytes(use, frozen=False)


@pytest.mark.parametrize("frozen", [True, False])
def test_the_input_of_a_frozen_layer_is_not_kept(frozen):
    layer = nn.Linear(3, 3).requires_grad_(not frozen)
    hidden = ag.tensor(np.ones((2, 3)), requires_grad=True) + 1
    array = weakref.ref(hidden._array)
    out = layer(hidden)
    del hidden
    assert out.requires_grad
    assert (array() is None) == frozen


def test_frozen_layers_before_the_first_trained_one_record_nothing():
    model = nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2), nn.GELU(), nn.Linear(2, 1))
    model[:3].requires_grad_(False)
    with ag.profile() as trace:
        model(np.ones(2)).backward_sync(np.ones(1))
    assert [event.name for event in trace.events if event.name != "leaf"] == ["linear"]


def test_state_is_passed_on_without_copies():
    source, target = nn.Linear(3, 3), nn.Linear(3, 3)
    target.load_state_dict(source.state_dict())
    assert np.shares_memory(source.weight.numpy(), target.weight.numpy())
