"""Gradients of rows that are added and cleared in place equal those made as whole arrays."""

import numpy as np
import pytest

import agrad as ag
from agrad.graph import patches
from tests.support import leaf


def loss_of(x, hook=None):
    rows = x * 1
    for t in range(1, 6):
        rows[t] = np.tanh(rows[t - 1] * x[t]) + rows[0, t]
        rows[:, t] *= x[:, 0]
        rows[[0, 0], t] = x[1, :2]
        if t == 3 and hook is not None:
            hook(rows)
    return np.sum(rows.T * np.arange(len(x))) + np.sum(rows[2] * x[:, 1:].sum())


def gradient(x, **options):
    return ag.grad_sync(loss_of(x), [x], **options)[0].numpy().tobytes()


@pytest.fixture(params=[(8, 600), (8, 30_000)], ids=["light", "heavy"])
def x(request):
    return leaf(np.random.default_rng(0).standard_normal(request.param))


def test_the_bits_are_those_of_whole_arrays(x, monkeypatch):
    patched = gradient(x)
    monkeypatch.setattr(patches, "PATCHED_FROM", np.inf)
    assert patched == gradient(x)


async def test_the_bits_are_the_same_however_the_call_is_run(x):
    (awaited,) = await ag.grad(loss_of(x), [x])
    with ag.profile():  # which takes every node the general way
        (general,) = await ag.grad(loss_of(x), [x])
    computed = await ag.compute(gradient, x)
    assert awaited.numpy().tobytes() == general.numpy().tobytes() == computed


def test_what_a_hook_or_retain_grad_keeps_is_not_changed_afterwards(x):
    kept = []

    def hook(rows):
        rows.register_hook(lambda grad: kept.extend([grad, grad.numpy().copy()]))

    (hooked,) = ag.grad_sync(loss_of(x, hook), [x])
    np.testing.assert_array_equal(kept[0].numpy(), kept[1])
    assert hooked.numpy().tobytes() == gradient(x)


async def test_a_rows_write_leaves_the_loop_only_when_its_backward_copies_the_array():
    x = leaf(np.ones((1000, 1000)))
    rows = x * 1
    rows[0] = 0
    for create_graph in False, True:
        with ag.profile() as profile:
            await ag.grad(rows, [x], x * 1, create_graph=create_graph, retain_graph=True)
        (write,) = (event for event in profile.events if event.name == "setitem")
        assert write.pooled == create_graph


def test_the_callers_gradient_is_not_cleared():
    x, seed = leaf(np.ones((2, 5000))), ag.ones((2, 5000))
    rows = x * 1
    rows[0] = 0
    rows.backward_sync(seed)
    assert (seed.all(), x.grad.sum(axis=1).tolist()) == (True, [0, 5000])


def test_debug_mode_sees_a_nan_in_a_row():
    x = leaf(np.ones((2, 5000)))
    with ag.debug(), pytest.warns(ag.DebugWarning, match="getitem"):
        x[0].backward_sync(np.full(5000, np.nan))


def test_a_loop_over_rows_makes_no_array_for_each(monkeypatch):
    x, made = leaf(np.ones((100, 100))), []
    loss = sum(np.sum(x[:, t]) for t in range(100))
    own = patches.Patched.own
    monkeypatch.setattr(patches.Patched, "own", lambda self: made.append(self.cost) or own(self))
    loss.backward_sync()
    assert np.count_nonzero(made) == 1
    assert x.grad.numpy().min() == x.grad.numpy().max() == 1
