import collections
import math

import numpy as np
import pytest

import agrad as ag

VALUES = np.array([[1.5, -2.0], [0.0, 4.25]])


@pytest.fixture
def x():
    return ag.tensor(VALUES, requires_grad=True)


@pytest.mark.parametrize(
    "function",
    [np.floor, np.sign, np.round, np.argsort, np.nonzero, np.where, np.any, np.isfinite, np.shape],
)
def test_a_function_that_is_constant_almost_everywhere_gives_a_plain_result(function, x):
    result, expected = function(x), function(VALUES)
    assert type(result) is type(expected)
    np.testing.assert_array_equal(result, expected)


def test_the_sign_of_a_complex_number_is_not_taken_for_constant(x):
    with pytest.raises(ag.NotDifferentiableError):
        np.sign(x * 1j + 1)


UNSUPPORTED = {
    "first": np.unique,
    "keyword": lambda x: np.histogram(VALUES, weights=x)[0],
    "list": lambda x: np.histogramdd([x[0], x[1]], 2)[0],
    "deque": lambda x: np.histogramdd(collections.deque([x[0], x[1]]), 2)[0],
    "ufunc": lambda x: np.nextafter(x, 0),
    "ufunc method": lambda x: np.add.reduceat(x, [0]),
    "array": np.array,
    "float": lambda x: math.exp(x[0, 0]),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_an_unsupported_function_raises_only_if_a_gradient_would_be_lost(name, x):
    function = UNSUPPORTED[name]
    with pytest.raises(ag.NotDifferentiableError, match="detach"):
        function(x)
    np.testing.assert_array_equal(function(x.detach()), function(VALUES))
    with ag.no_grad():
        np.testing.assert_array_equal(function(x), function(VALUES))


# Each writes `x` into the buffer `b`.
WRITES = {
    "out": lambda b, x: np.multiply(b, x, out=b),
    "out broadcasts": lambda b, x: np.exp(x[0], out=b),
    "out of a slice": lambda b, x: np.sum(x, axis=0, out=b[1]),
    "out by position": lambda b, x: np.cumsum(x, 0, None, b),
    "out of a method": lambda b, x: x.clip(-1, 2, out=b),
    "out of reduce": lambda b, x: np.add.reduce(x, out=b[0]),
    "where": lambda b, x: np.divide(1, x, out=b, where=VALUES != 0),
    "copyto": lambda b, x: np.copyto(b, x[1], where=VALUES > 0),
    "put": lambda b, x: np.put(b, [0, 3, 0], v=x),
    "putmask": lambda b, x: np.putmask(b, VALUES > 0, x),
    "place": lambda b, x: np.place(b, VALUES > 0, x),
    "put_along_axis": lambda b, x: np.put_along_axis(b, np.array([[1, 1], [1, 0]]), x, axis=1),
    "fill_diagonal": lambda b, x: np.fill_diagonal(b, x[0]),
    "add.at": lambda b, x: np.add.at(b, [1, 1], x),
    "subtract.at": lambda b, x: np.subtract.at(b, ([0, 0], [1, 1]), x[1]),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_into_a_tensor_is_numpys_and_is_recorded(name, x):
    def written(buffer, source):
        WRITES[name](buffer, source)
        return buffer

    def loss(values):
        return np.sum(written(np.full((2, 2), 3.0), values) ** 2)

    buffer = written(ag.full((2, 2), 3.0), x)
    np.testing.assert_allclose(buffer.numpy(), written(np.full((2, 2), 3.0), VALUES))
    np.sum(buffer**2).backward_sync()
    steps = 1e-6 * np.eye(4).reshape(4, 2, 2)
    slopes = [(loss(VALUES + step) - loss(VALUES - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(x.grad.numpy().ravel(), slopes, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", WRITES)
def test_a_plain_array_takes_only_tensors_that_are_not_recorded(name, x):
    buffer, expected = np.ones((2, 2)), np.ones((2, 2))
    with pytest.raises(ag.NotDifferentiableError, match="plain array"):
        WRITES[name](buffer, x)
    np.testing.assert_array_equal(buffer, expected)
    WRITES[name](buffer, x.detach())
    WRITES[name](expected, VALUES)
    np.testing.assert_array_equal(buffer, expected)


def test_adding_in_place_to_a_plain_array_shows_the_fix(x):
    total = np.zeros((2, 2))
    with pytest.raises(ag.NotDifferentiableError, match=r"a = a \+ t"):
        total += x


@pytest.mark.parametrize("name", WRITES)
def test_a_graph_keeps_the_values_from_before_a_write(name, x):
    buffer = ag.ones((2, 2))
    loss = np.sum(buffer * x)
    WRITES[name](buffer, VALUES)
    loss.backward_sync()
    assert x.grad.tolist() == [[1, 1], [1, 1]]


def test_at_of_another_ufunc_works_only_when_nothing_is_recorded(x):
    best = ag.zeros(2)
    before = best.numpy()
    np.maximum.at(best, [0, 0], [2.0, 1.0])
    assert (best.tolist(), before.tolist()) == ([2, 0], [0, 0])
    with pytest.raises(ag.NotDifferentiableError, match=r"maximum\.at"):
        np.maximum.at(best, [0, 0], x[0])


@pytest.mark.parametrize("where", [True, VALUES > 0])
def test_integers_refuse_a_recorded_output_even_when_the_cast_is_allowed(where, x):
    with pytest.raises(ag.NotDifferentiableError):
        np.add(x, 1, out=ag.zeros((2, 2), int), casting="unsafe", where=where)


def test_an_output_of_the_wrong_shape_is_left_alone(x):
    out = ag.zeros(2)
    with pytest.raises(ValueError, match="shape"):
        np.sum(x, out=out)
    assert out.tolist() == [0, 0]


def test_ufunc_keywords_are_honoured(x):
    assert np.add(x, 1, order="F").numpy().flags.f_contiguous
    assert np.add(x, 1, dtype=np.float32, casting="unsafe").dtype == np.float32
    with pytest.raises(TypeError, match="cast"):
        np.add(x, np.float32([1, 2]), casting="no")


@pytest.mark.parametrize("keyword", [{"signature": "dd->d"}, {"subok": False}])
def test_a_ufunc_keyword_that_cannot_be_honoured_raises(keyword, x):
    with pytest.raises(TypeError, match=next(iter(keyword))):
        np.add(x, 1, **keyword)


def test_a_saved_array_may_be_called_out(x, tmp_path):
    np.savez(tmp_path / "values.npz", out=x)
    with np.load(tmp_path / "values.npz") as saved:
        np.testing.assert_array_equal(saved["out"], VALUES)


@pytest.mark.parametrize("ufunc", [np.add, np.subtract])
@pytest.mark.parametrize("values", [[True] * 3, np.uint8([200] * 3), np.float32([2**24, 1, 1])])
def test_at_adds_repeats_up_in_the_dtype_of_its_target(ufunc, values):
    totals, expected = ag.zeros(2), np.zeros(2)
    for target in (totals, expected):
        ufunc.at(target, [1, 1, 1], values)
    assert totals.tolist() == expected.tolist()
