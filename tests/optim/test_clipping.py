import numpy as np
import pytest

import agrad as ag
from agrad.optim import clip_grad_norm_
from tests.support import leaf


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
