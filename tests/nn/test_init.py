import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.nn import init


@pytest.mark.parametrize(
    ("fill", "deviation"),
    [
        (lambda w: init.uniform_(w, -3, 3), 3**0.5),
        (lambda w: init.normal_(w, std=2), 2),
        (lambda w: init.trunc_normal_(w, std=0.02), 0.02),
        (lambda w: init.xavier_uniform_(w, 3), 3 * (2 / 600) ** 0.5),
        (init.xavier_normal_, (2 / 600) ** 0.5),
        (init.kaiming_uniform_, (2 / 200) ** 0.5),
        (lambda w: init.kaiming_normal_(w, mode="fan_out", nonlinearity="linear"), 1 / 20),
    ],
)
def test_a_draw_has_its_deviation_and_follows_the_seed(fill, deviation):
    weight = nn.Conv1d(50, 100, 4).weight
    nn.manual_seed(0)
    first = fill(weight).numpy()
    nn.manual_seed(0)
    assert fill(weight) is weight and np.array_equal(first, weight.numpy())
    assert (weight.is_leaf, weight.requires_grad, weight.dtype) == (True, True, np.float32)
    assert first.std() == pytest.approx(deviation, rel=0.03)


def test_a_truncated_normal_reaches_far_into_a_tail():
    values = init.trunc_normal_(ag.zeros(2000), a=10, b=11, generator=np.random.default_rng(0))
    assert values.min() >= 10 and values.mean().item() == pytest.approx(10.098, abs=0.01)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (3, 2, 2)])
def test_orthogonal_gives_orthogonal_vectors_as_long_as_the_gain(shape):
    matrix = init.orthogonal_(ag.zeros(shape), 2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svdvals(matrix), 2)


def test_a_slice_of_a_parameter_can_be_filled():
    bias = init.zeros_(nn.GRU(1, 1).bias_ih_l0)
    init.ones_(bias[1:2])
    assert (bias.tolist(), bias.is_leaf) == ([0, 1, 0], True)


def test_eye_and_constants():
    assert init.eye_(ag.zeros((2, 3))).tolist() == [[1, 0, 0], [0, 1, 0]]
    assert init.zeros_(init.ones_(ag.zeros(1))).tolist() == [0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: init.zeros_(None), "not NoneType"),
        (lambda: init.xavier_normal_(ag.zeros(3)), "two axes or more"),
        (lambda: init.kaiming_normal_(ag.zeros((3, 3)), mode="in"), "'fan_out'"),
        (lambda: init.calculate_gain("gelu"), "'leaky_relu'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
