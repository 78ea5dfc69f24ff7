import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import check, leaf

INF, NAN = np.inf, np.nan


def test_reduce_runs_along_the_first_axis_by_default():
    assert np.add.reduce(leaf([[1, 2], [3, 4]])).numpy().tolist() == [4, 6]


def test_ties_share_each_running_maximum():
    check(np.maximum.accumulate, [1, 3, 2, 3, 3], [1, 2 + 1 / 2 + 1 / 3, 0, 1 / 2 + 1 / 3, 1 / 3])


def test_fmin_skips_nans():
    check(np.fmin.reduce, [NAN, 3, 4], [0, 1, 0])
    check(np.fmin.accumulate, [4, NAN, 3], [2, 0, 1])


@pytest.mark.parametrize("ufunc", [np.logaddexp, np.logaddexp2])
@pytest.mark.parametrize("value", [0, 1e300, -1e300, INF, -INF])
def test_equal_terms_of_a_log_sum_share_evenly_at_any_size(ufunc, value):
    check(ufunc.reduce, [value, value], [0.5, 0.5])
    check(ufunc.accumulate, [value, value], [1.5, 0.5])


def test_a_running_log_sum_spans_any_range():
    check(np.logaddexp.accumulate, [-INF, -2000, 0, 2000, -INF], [1, 1, 1, 2, 0])


def test_the_methods_work_on_tensors_that_require_no_grad():
    x = ag.tensor([8, 2, 1])
    assert np.subtract.reduce(x).item() == 5
    assert np.subtract.accumulate(x).numpy().tolist() == [8, 6, 5]


def test_an_order_dependent_reduction_refuses_several_axes():
    with pytest.raises(ValueError, match="not reorderable"):
        np.subtract.reduce(leaf(np.ones((2, 2))), axis=None)


def test_accumulate_refuses_several_axes():
    with pytest.raises(ValueError, match="one axis"):
        np.add.accumulate(leaf(np.ones((2, 2))), axis=None)
