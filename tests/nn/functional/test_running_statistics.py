"""The running statistics of `batch_norm`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import agrad as ag
from agrad.nn import functional as F

BATCH = np.array([[1.0, 10.0], [3.0, 10.0]])


@pytest.mark.parametrize("make", [ag.tensor, np.array])
def test_they_move_toward_the_mean_and_the_unbiased_variance(make):
    mean, variance = make([0.0, 0.0]), make([1.0, 1.0])
    F.batch_norm(BATCH, mean, variance, training=True, momentum=0.5)
    assert (mean.tolist(), variance.tolist()) == ([1, 5], [1.5, 0.5])


def test_a_checkpoint_updates_them_once_and_leaves_them_off_the_graph():
    x, mean, variance = ag.tensor(BATCH, requires_grad=True), ag.zeros(2), ag.ones(2)
    out = ag.checkpoint(lambda x: F.batch_norm(x, mean, variance, None, None, True, 0.5), x)
    np.sin(out).sum().backward_sync()
    assert mean.tolist() == [1, 5]
    assert not mean.requires_grad


def test_threads_lose_no_update():
    mean, variance, interval = ag.zeros(2), ag.ones(2), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            for _ in range(400):
                threads.submit(F.batch_norm, BATCH, mean, variance, None, None, True, 0.001)
    finally:
        sys.setswitchinterval(interval)
    assert mean.numpy() == pytest.approx(BATCH.mean(0) * (1 - 0.999**400), rel=1e-5)


@pytest.mark.parametrize(
    ("variance", "error", "message"),
    [
        (None, ValueError, "no running_var"),
        (np.ones(3), ValueError, r"running_var of shape \(2,\)"),
        ([1.0, 1.0], TypeError, "in place"),
        (np.ones(2, int), TypeError, "of floats"),
        (ag.tensor([1.0, 1.0], requires_grad=True), ag.NotDifferentiableError, "running_var"),
    ],
)
def test_a_bad_statistic_is_named_and_the_other_stays_as_it_was(variance, error, message):
    mean = ag.zeros(2)
    with pytest.raises(error, match=message):
        F.batch_norm(BATCH, mean, variance, training=True)
    assert mean.tolist() == [0, 0]
