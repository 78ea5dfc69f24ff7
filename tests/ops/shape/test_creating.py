import numpy as np
import pytest

import agrad as ag


@pytest.fixture
def x():
    return ag.tensor([1.0, 2.0], requires_grad=True)


BUFFERS = {
    "zeros_like": np.zeros_like,
    "empty_like": np.empty_like,
    "full_like": lambda x: np.full_like(x, 7),
    "empty": lambda x: np.empty(2, like=x),
    "ones": lambda x: np.ones(2, like=x),
    "arange": lambda x: np.arange(2.0, like=x),
    "array": lambda x: np.array([x[1], 0], like=x),
    "ascontiguousarray": lambda x: np.ascontiguousarray([0.0, 0.0], like=x),
}


@pytest.mark.parametrize("name", BUFFERS)
def test_a_buffer_made_like_a_tensor_takes_recorded_values(name, x):
    buffer = BUFFERS[name](x)
    buffer[:] = 3 * x
    buffer.sum().backward_sync()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.parametrize("make", [ag.array, ag.asarray, ag.copy, ag.ravel, ag.atleast_1d])
def test_a_tensor_does_not_share_the_callers_array(make):
    source = np.ones(2)
    tensor = make(source)
    source[0] = 9
    assert tensor.tolist() == [1, 1]


def test_asarray_returns_a_tensor_that_needs_no_cast(x):
    assert ag.asarray(x) is x
    assert ag.array(x) is not x
    assert ag.asarray(x, np.float32).dtype == np.float32


def test_a_cast_to_integers_has_no_gradient(x):
    assert not x.astype(int).requires_grad


@pytest.mark.parametrize(
    "fill",
    [
        lambda value: ag.full(2, value, int),
        lambda value: np.full_like(ag.tensor([1, 2]), value),
        lambda value: ag.insert([1, 2], 0, value),
        lambda value: ag.pad([1, 2], 1, constant_values=value),
    ],
)
def test_integers_refuse_to_be_filled_with_a_recorded_value(fill, x):
    with pytest.raises(ag.NotDifferentiableError, match="float dtype"):
        fill(x[0])


def test_a_python_number_does_not_widen_linspace():
    start = ag.tensor(np.float32(0), requires_grad=True)
    assert np.linspace(start, 1.0, 3).dtype == np.float32


def test_a_tensor_holds_only_numbers(x):
    with pytest.raises(TypeError, match="tensors hold numbers"):
        x.astype(object)
