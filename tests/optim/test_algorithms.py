"""The update rules. tests/peers follows PyTorch's for 100 steps with every option."""

import copy
import pickle

import numpy as np
import pytest

import agrad as ag
from agrad.optim import SGD, Adam, AdamW, RMSprop
from tests.support import bits, leaf, noise


def stepped(optimizer, w, *grads):
    for grad in grads:
        w.grad = grad
        optimizer.step()
    return w.numpy()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 8 - 1 - 2),
        ({"maximize": True}, 8 + 1 + 2),
        ({"momentum": 0.5}, 8 - 1 - 2.5),
        ({"momentum": 0.5, "dampening": 0.5}, 8 - 1 - 1.5),
        ({"momentum": 0.5, "nesterov": True}, 8 - 1.5 - 3.25),
        ({"weight_decay": 0.5}, 8 - 3 - 3.25),
    ],
)
def test_two_steps_of_sgd(options, expected):
    w = leaf(8.0)
    assert stepped(SGD([w], 0.5, **options), w, 2.0, 4.0) == expected


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("kind", [Adam, AdamW])
def test_adam_follows_its_formula_across_blocks(kind, amsgrad):
    grads = [noise(seed, 3, 20_000).astype(float) for seed in range(4)]
    value, mean, square, peak = grads.pop(), 0, 0, 0
    w = leaf(np.asfortranarray(value))
    for count, grad in enumerate(grads, 1):
        if kind is AdamW:
            value = value * (1 - 0.1 * 0.2)
        else:
            grad = grad + 0.2 * value
        mean, square = 0.9 * mean + 0.1 * grad, 0.5 * square + 0.5 * grad**2
        peak = np.maximum(peak, square) if amsgrad else square
        value = value - 0.1 * mean / (1 - 0.9**count) / (np.sqrt(peak / (1 - 0.5**count)) + 1e-3)
    optimizer = kind([w], 0.1, (0.9, 0.5), 1e-3, 0.2, amsgrad)
    np.testing.assert_allclose(stepped(optimizer, w, *grads), value, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 8 - 4 / 2),
        ({"eps": 2}, 8 - 4 / 4),
        ({"maximize": True}, 8 + 4 / 2),
        ({"centered": True}, 8 - 4 / 3**0.5),
        ({"weight_decay": 0.5, "eps": 4}, 8 - 8 / 8),
    ],
)
def test_a_step_of_rmsprop(options, expected):
    w = leaf(8.0)
    assert stepped(RMSprop([w], 1, 0.75, **{"eps": 0} | options), w, 4.0) == pytest.approx(expected)


def test_centred_rmsprop_survives_a_constant_gradient():
    w = ag.tensor(np.zeros(50, np.float32), requires_grad=True)
    optimizer = RMSprop([w], alpha=0.5, centered=True)
    assert np.isfinite(stepped(optimizer, w, *[noise(0, 50)] * 40)).all()


def test_adamw_stays_adamw_after_loading_adams_state():
    w = leaf(1.0)
    optimizer = AdamW([w])
    optimizer.load_state_dict(Adam([w], lr=0.5, weight_decay=0.5).state_dict())
    assert stepped(optimizer, w, 0.0) == 0.75


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_a_parameter_keeps_its_dtype_and_survives_a_zero_gradient(dtype):
    w = ag.tensor([1, 1], dtype, requires_grad=True)
    after = stepped(Adam([w], np.float64(0.5)), w, [0, 1])
    np.testing.assert_allclose(after, np.array([1, 0.5], dtype), 1e-6, strict=True)


def test_groups_have_their_own_options_which_may_change_between_steps():
    a, b, idle = leaf(0.0), leaf(0.0), leaf(5.0)
    optimizer = SGD([{"params": [a]}, {"params": b, "lr": 10}], lr=1)
    optimizer.add_param_group({"params": [idle], "weight_decay": 1})
    for _ in range(2):
        (a + b).backward_sync()
        optimizer.step()
        optimizer.param_groups[0]["lr"] = 2
    assert (a.item(), b.item(), idle.item()) == (-3, -20, 5)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_like_the_original(clone):
    w = leaf([1.0, 2.0])
    optimizer = Adam([w])
    stepped(optimizer, w, [1, -1])
    twin = clone((optimizer, w))
    assert stepped(*twin, [3, 4]).tolist() == stepped(optimizer, w, [3, 4]).tolist()


def trained(kind, *shapes):
    params = [leaf(np.ones(shape)) for shape in shapes]
    optimizer = kind(params, 0.25)
    sum(param.sum() for param in params).backward_sync()
    optimizer.step()
    return optimizer


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: trained(Adam, 2, 2).state_dict(), r"\[2\] parameters"),
        (lambda: trained(Adam, 3).state_dict(), r"shape \(3,\), not \(2,\)"),
        (lambda: trained(SGD, 2).state_dict(), "no 'betas'"),
        (lambda: {"weight": ag.tensor(1.0)}, "no 'param_groups'"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(state, message):
    optimizer = trained(Adam, 2)
    optimizer.param_groups[0]["lr"] = 0.5
    before = repr(optimizer.state_dict())
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(state())
    assert repr(optimizer.state_dict()) == before


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda w: SGD(w), TypeError, r"\[w\]"),
        (lambda w: SGD(ag.nn.Linear(1, 1)), TypeError, r"parameters\(\)"),
        (lambda w: SGD(iter([])), ValueError, "iterator"),
        (lambda w: SGD([w, w]), ValueError, "twice"),
        (lambda w: SGD([w * 2]), ValueError, "computed"),
        (lambda w: SGD([np.ones(2)]), TypeError, "not ndarray"),
        (lambda w: SGD([w], -1), ValueError, "lr must be"),
        (lambda w: SGD([w], "1e-3"), ValueError, "lr must be"),
        (lambda w: SGD([w], nesterov=True), ValueError, "momentum"),
        (lambda w: Adam([w], betas=(0.9, 1)), ValueError, "below 1"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make(leaf([1.0]))


def test_a_bad_option_does_not_cost_the_gradient():
    w = leaf(1.0)
    optimizer = SGD([w])
    optimizer.param_groups[0]["lr"] = np.nan
    with pytest.raises(ValueError, match="lr must be"):
        stepped(optimizer, w, 2.0)
    assert (w.item(), bits(w.grad)) == (1, bits(ag.tensor(2.0)))
