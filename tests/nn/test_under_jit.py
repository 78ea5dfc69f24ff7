"""Modules under `jit`: their Python state, their hooks and their running statistics."""

import asyncio

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.func import trees
from agrad.graph.value import plain
from tests.nn.layer_cases import CASES
from tests.nn.test_assumptions import CALLS, CHANGES, Model
from tests.nn.test_layers import as_function, assert_averaged, batch


def counted(function):
    def wrapper(*args):
        wrapper.runs += 1
        return function(*args)

    wrapper.runs = 0
    return wrapper


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_replayed_layer_gives_the_same_bits(case):
    def results(transform):
        nn.manual_seed(0)
        layer = case.layer(ag)
        function, xs = as_function(case, layer)
        function, found = counted(function), []
        call = transform(function)
        for x in xs:
            x = ag.tensor(x, requires_grad=x.dtype.kind == "f")
            outputs = [output for _, output in trees.items(call(x))]
            sum(np.sin(output).sum() for output in outputs).backward_sync()
            found += [
                *outputs,
                x.grad,
                *ag.take_grads(layer.parameters()),
                *layer.state_dict().values(),
            ]
        return function.runs, [None if x is None else plain(x).tobytes() for x in found]

    assert results(ag.func.jit) == (1, results(lambda function: function)[1])


@pytest.mark.parametrize("name", ["call", "snapshot", "functional_call"])
def test_a_replay_follows_steps_flags_and_replaced_layers(name):
    model = Model().eval()
    body = counted(lambda: CALLS[name](model))
    fast = ag.func.jit(body)

    def assert_follows(recordings):
        nn.manual_seed(1)
        got = [fast().item() for _ in range(4)]
        nn.manual_seed(1)
        assert got == [CALLS[name](model).item() for _ in range(4)]
        assert body.runs == recordings

    assert_follows(1)
    model.load_state_dict(Model().state_dict())
    assert_follows(1)
    model.train()
    assert_follows(2)
    model.eval()
    assert_follows(2)
    CHANGES["parameter"](model)
    assert_follows(3)
    with model.layers[0].register_forward_hook(lambda module, args, output: output * 2):
        assert_follows(4)
    assert_follows(4)


def test_a_hook_that_keeps_activations_is_never_skipped():
    layer, seen = nn.ReLU(), []
    fast = ag.func.jit(layer)
    fast(ag.tensor(1.0))
    with layer.register_forward_hook(lambda *given: seen.append(given[2])):
        with pytest.warns(ag.JitWarning, match="hook"):
            fast(ag.tensor(2.0))
        fast(ag.tensor(3.0))
    assert [x.item() for x in seen] == [2, 3]


@pytest.mark.parametrize("through_snapshot", [False, True])
async def test_replays_in_many_tasks_lose_no_update_of_running_statistics(through_snapshot):
    layer = nn.BatchNorm1d(1, momentum=None, dtype=float)
    fast = ag.func.jit(lambda x: (layer.snapshot() if through_snapshot else layer)(x))

    def train(first):
        for number in range(first, 40, 4):
            fast(batch(number)).sum().backward_sync()

    await asyncio.gather(*(ag.compute(train, first) for first in range(4)))
    assert_averaged(layer, 40)


def test_a_jitted_part_of_a_model_never_computes_with_weights_other_than_the_twins():
    model = nn.Linear(1, 1)
    model.forward = ag.func.jit(model.forward)
    model(np.ones(1))
    with pytest.raises(TypeError, match="`forward` of Linear"):
        model.snapshot()
