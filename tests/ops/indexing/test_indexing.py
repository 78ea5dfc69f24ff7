import numpy as np
import pytest

import agrad as ag

RNG = np.random.default_rng(0)


def leaf(values):
    return ag.tensor(values, requires_grad=True)


def gradient(out, x, seed=None):
    return ag.grad_sync(out, [x], np.ones(out.shape) if seed is None else seed)[0].numpy()


GATHERS = {
    "rows": ((50, 40), RNG.integers(-50, 50, (60, 50))),
    "rows by bytes": ((200, 7), RNG.integers(0, 200, 300).astype(np.uint8)),
    "very wide rows": ((3, 2**16), [2, -1, 0]),
    "elements": ((1000,), RNG.integers(0, 1000, 70_000)),
    "columns": ((30, 20), np.s_[:, RNG.integers(0, 20, 25)]),
    "few of many": ((100, 100), np.s_[RNG.integers(0, 9, 300), RNG.integers(-9, 0, 300)]),
    "apart": ((6, 7, 8, 9), np.s_[[0, 0, 5], ::-1, [1, 1, 2], :]),
    "after an ellipsis": ((6, 7, 8), np.s_[..., RNG.integers(0, 7, 9), :]),
    "with a mask": ((4, 5, 200), np.s_[np.array([True, False, False, False]), None, [1, 1, 4]]),
}


@pytest.mark.parametrize("name", GATHERS)
def test_a_large_gather_adds_up_repeated_reads(name):
    shape, key = GATHERS[name]
    x, expected = leaf(np.zeros(shape)), np.zeros(shape)
    seed = np.random.default_rng(1).standard_normal(expected[key].shape)
    np.add.at(expected, key, seed)
    np.testing.assert_array_equal(gradient(x[key], x, seed), expected)


@pytest.mark.parametrize("name", GATHERS)
def test_the_writes_that_stay_are_those_that_get_a_gradient(name):
    shape, key = GATHERS[name]
    buffer = ag.zeros(shape)
    selected = buffer[key].shape
    value = leaf(np.asfortranarray(np.arange(1.0, np.prod(selected) + 1).reshape(selected)))
    buffer[key] = value
    np.testing.assert_array_equal(gradient(buffer, value), np.isin(value, buffer))


def test_the_last_write_is_the_last_in_c_order_whatever_the_layout():
    buffer, value = ag.zeros(2), leaf([1.0, 2.0, 3.0])
    buffer[np.zeros(3, int)[::-1]] = value[::-1]
    assert buffer.tolist() == [1, 0]
    assert gradient(buffer, value).tolist() == [1, 0, 0]


def test_half_precision_counts_more_than_2048_reads():
    x = leaf(np.ones(1, np.float16))
    assert gradient(x[np.zeros(4096, int)], x).tolist() == [4096]


@pytest.mark.parametrize("make", [list, np.array, ag.tensor])
@pytest.mark.parametrize("index", [[0, 1], [True, True, False]])
def test_an_index_changed_after_the_forward_changes_no_gradient(make, index):
    x, index, buffer = leaf([1.0, 2.0, 3.0]), make(index), ag.zeros(3)
    buffer[index] = x[index]
    index[0] = index[-1]
    assert gradient(buffer, x).tolist() == [1, 1, 0]


@pytest.mark.parametrize("make", [np.array, ag.tensor])
def test_a_slice_bound_changed_after_the_forward_changes_no_gradient(make):
    x, start = leaf([1.0, 2.0, 3.0]), make(0)
    out = x[start : start + 1]
    start += 2
    assert gradient(out, x).tolist() == [1, 0, 0]


def test_an_empty_list_selects_nothing():
    x = leaf([1.0, 2.0])
    assert gradient(x[[]], x).tolist() == [0, 0]


def test_a_numpy_integer_gives_a_slice_that_writes_through():
    t = ag.zeros((2, 2))
    t[np.int64(1)] += 1
    assert t.tolist() == [[0, 0], [1, 1]]


def test_integers_refuse_a_recorded_value_inside_a_list():
    counts = ag.zeros(2, int)
    with pytest.raises(ag.NotDifferentiableError, match="float dtype"):
        counts[:] = [leaf(1.5), 2]
    assert counts.tolist() == [0, 0]


def test_a_number_that_does_not_fit_raises_as_in_numpy():
    with pytest.raises(OverflowError):
        ag.zeros(2, np.int8)[0] = 300


def test_take_along_axis_explains_a_missing_axis():
    x = leaf(np.eye(2))
    with pytest.raises(ValueError, match="keepdims"):
        np.take_along_axis(x, np.argmax(x, 1), 1)
