import asyncio

import numpy as np
import pytest

import agrad as ag
from agrad.optim import clip_grad_norm_
from tests.support import leaf, turns


def with_grads(*grads, dtype=float):
    params = [ag.tensor(np.zeros_like(grad, dtype), requires_grad=True) for grad in grads]
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad
    return params


@pytest.mark.parametrize(("order", "norm"), [(2, 5), (1, 7), (np.inf, 4)])
def test_gradients_are_scaled_together(order, norm):
    a, b = with_grads([3.0, 0.0], -4.0)
    assert clip_grad_norm_([a, b, a, leaf(1.0)], 1, order).item() == norm
    assert [*a.grad.tolist(), b.grad.item()] == pytest.approx([3 / norm, 0, -4 / norm])


def test_small_gradients_are_left_alone():
    (w,) = with_grads([3.0, 4.0])
    assert clip_grad_norm_(w, 6).item() == 5
    assert w.grad.tolist() == [3, 4]


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e30), (np.float16, 6e4)])
def test_gradients_whose_squares_overflow_are_clipped(dtype, size):
    (w,) = with_grads([size] * 4, dtype=dtype)
    clip_grad_norm_(w, 0.001)
    assert w.grad.tolist() == pytest.approx([0.0005] * 4, rel=1e-3)


def test_a_norm_that_is_not_finite_can_raise_and_change_nothing():
    params = with_grads([2.0], [np.nan])
    with pytest.raises(RuntimeError, match="norm is nan"):
        clip_grad_norm_(params, 1, error_if_nonfinite=True)
    assert params[0].grad.tolist() == [2]


def test_a_spent_iterator_is_refused():
    with pytest.raises(ValueError, match="iterator"):
        clip_grad_norm_(iter([]), 1)


async def clipping(w):
    """A clip of the gradient [3, 0, 0, ...] to norm 1, whose job is under way."""
    w.grad = 3 * np.eye(1, w.size)[0]
    task = asyncio.ensure_future(ag.compute(clip_grad_norm_, w, 1))
    while not w._leaf.aside:
        await turns(1)
    return task


@pytest.fixture
def w():
    return leaf(np.zeros(300_000))


async def test_a_gradient_that_arrives_meanwhile_is_clipped_too(w):
    task = await clipping(w)
    (w[1] * 4).backward_sync()
    assert w.grad[:2].tolist() == [3, 4]
    assert ((await task).item(), w.grad[:2].tolist()) == (5, pytest.approx([0.6, 0.8]))


async def test_gradients_that_keep_arriving_cannot_keep_clipping_from_its_end(w):
    task = await clipping(w)
    while w._leaf.aside:
        (w[1] * 4).backward_sync()
        await turns(1)
    await task
    assert np.linalg.norm(w.grad).item() == pytest.approx(1)


async def test_a_gradient_that_is_dropped_meanwhile_does_not_come_back(w):
    task = await clipping(w)
    ag.optim.SGD([w]).zero_grad()
    assert ((await task).item(), w.grad) == (0, None)


async def test_an_edit_that_is_made_meanwhile_is_kept(w):
    task = await clipping(w)
    with w.mutable_grad() as grad:
        grad /= 6
    assert ((await task).item(), w.grad[0].item()) == (0.5, 0.5)


async def test_a_second_clip_of_the_same_gradient_is_not_skipped(w):
    task = await clipping(w)
    assert clip_grad_norm_(w, 0.5).item() == 3
    await task
    assert w.grad[0].item() == pytest.approx(0.5)


async def test_a_cancelled_clip_leaves_the_gradient_for_a_step(w):
    task = await clipping(w)
    task.cancel()
    await asyncio.wait([task])
    ag.optim.SGD([w], 1).step()
    assert w[0].item() == -3
