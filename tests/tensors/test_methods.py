import numpy as np
import pytest

import agrad as ag

VALUES = np.array([[3.0, -1.0, 2.5], [0.5, 4.0, -2.0]])
SOME = np.array([True, False, True])

RECORDED = {
    "T": lambda a: a.T,
    "mT": lambda a: a.mT,
    "real": lambda a: (a * (1 + 2j)).real,
    "imag": lambda a: (a * (1 + 2j)).imag,
    "conj": lambda a: (a * 1j).conj(),
    "astype": lambda a: a.astype(np.float32, casting="same_kind"),
    "reshape": lambda a: a.reshape(3, -1, order="F"),
    "flatten": lambda a: a.flatten("F"),
    "squeeze": lambda a: a[None].squeeze(0),
    "transpose": lambda a: a.transpose(1, 0),
    "swapaxes": lambda a: a.swapaxes(0, 1),
    "take": lambda a: a.take([5, 0], 1, mode="clip"),
    "compress": lambda a: a.compress(SOME, 1),
    "repeat": lambda a: a.repeat(2, 0),
    "diagonal": lambda a: a.diagonal(1),
    "flat": lambda a: a.flat[1::2],
    "sum": lambda a: a.sum(1, None, None, True, 2.0, SOME),
    "prod": lambda a: a.prod(0),
    "mean": lambda a: a.mean(1, where=SOME),
    "var": lambda a: a.var(1, ddof=1),
    "std": lambda a: a.std(keepdims=True),
    "max": lambda a: a.max(0, initial=3.5),
    "min": lambda a: a.min((0, 1)),
    "cumsum": lambda a: a.cumsum(1),
    "cumprod": lambda a: a.cumprod(),
    "clip": lambda a: a.clip(max=1),
    "dot": lambda a: a.dot(a.T),
    "trace": lambda a: a.trace(1),
}
PLAIN = {
    "sizes": lambda a: (a.ndim, a.size, a.itemsize, a.nbytes, len(a), len(a.flat)),
    "all": lambda a: a.all(0),
    "any": lambda a: a.any(),
    "argmax": lambda a: a.argmax(1, keepdims=True),
    "argmin": lambda a: a.argmin(),
    "argsort": lambda a: a.argsort(0),
    "argpartition": lambda a: a.argpartition(1),
    "nonzero": lambda a: a.nonzero(),
    "searchsorted": lambda a: a[1, :2].searchsorted(a[0]),
    "round": lambda a: a.round(),
    "contains": lambda a: (4 in a, 5 in a),
}
IN_PLACE = {
    "fill": lambda a: a.fill(a[0, 1]),
    "put": lambda a: a.put([0, 9], a[1], "wrap"),
    "sort": lambda a: a.sort(),
    "partition": lambda a: a.partition(1, 0),
    "flat": lambda a: a.flat.__setitem__(slice(None, None, 2), a[1, :2]),
}


@pytest.fixture
def x():
    return ag.tensor(VALUES, requires_grad=True)


@pytest.mark.parametrize("name", RECORDED)
def test_a_method_gives_an_arrays_result_and_is_recorded(name, x):
    result = RECORDED[name](x)
    assert result.requires_grad
    np.testing.assert_allclose(result.numpy(), RECORDED[name](VALUES), strict=True)


@pytest.mark.parametrize("name", PLAIN)
def test_a_method_without_a_gradient_gives_an_arrays_result(name, x):
    result, expected = PLAIN[name](x), PLAIN[name](VALUES)
    assert type(result) is type(expected)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("name", IN_PLACE)
def test_an_in_place_method_moves_values_with_their_gradients(name, x):
    tensor, array = x.copy(), VALUES.copy()
    IN_PLACE[name](tensor)
    IN_PLACE[name](array)
    assert tensor.tolist() == array.tolist()
    tensor.sum().backward_sync()
    assert x.grad.tolist() == [[np.sum(array == value) for value in row] for row in VALUES]


def test_a_tensor_unpacks_into_its_rows(x):
    first, second = x
    (first * second).sum().backward_sync()
    assert x.grad.tolist() == VALUES[::-1].tolist()


def test_a_scalar_cannot_be_iterated_over():
    with pytest.raises(TypeError, match="0-d"):
        iter(ag.tensor(1.0))
