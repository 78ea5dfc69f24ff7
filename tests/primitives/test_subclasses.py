"""Masked arrays, matrices and other subclasses of ndarray give NumPy's result or an error."""

import operator

import numpy as np
import pytest

import agrad as ag
from tests.support import leaf

VALUES = np.array([[1.0, 2.0], [3.0, 4.0]])
CALLS = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul, np.multiply),
    *(np.dot, np.kron, np.linalg.solve, np.matvec, np.add.outer, np.divmod),
    lambda a, b: np.add(a, b, where=VALUES > 1, out=None),
    lambda a, b: np.concatenate([a, b]),
]


class Degrees(np.ndarray):
    def __add__(self, other):
        return np.add(self, other) % 360


class Labelled(np.ndarray):
    label = "plain numbers"


KINDS = {
    "mask|drop its gradient": np.ma.masked_equal(VALUES, 2),
    "np.matrix": VALUES.view(np.matrix),
    "Degrees": VALUES.view(Degrees),
}


@pytest.mark.parametrize("message", KINDS)
@pytest.mark.parametrize("call", CALLS)
def test_an_array_with_a_meaning_of_its_own_is_refused_on_either_side(call, message):
    for operands in (leaf(VALUES), KINDS[message]), (KINDS[message], leaf(VALUES)):
        with pytest.raises(TypeError, match=message):
            call(*operands)


@pytest.mark.parametrize("name", ["log", "masked_invalid", "getdata", "median", "sum", "array"])
def test_a_masked_function_never_drops_a_gradient(name):
    with pytest.raises(ag.NotDifferentiableError):
        getattr(np.ma, name)(leaf(VALUES))


def test_a_masked_array_on_the_left_of_a_constant_keeps_its_mask():
    result = np.ma.masked_equal(VALUES, 2) - ag.tensor(VALUES)
    assert result.tolist() == [[0, None], [0, 0]]


@pytest.mark.parametrize("message", KINDS)
def test_a_transform_refuses_one_as_its_argument(message):
    with pytest.raises(TypeError, match=message):
        ag.func.grad(lambda m: np.sum(m * m))(KINDS[message])


def test_a_masked_gradient_is_refused():
    with pytest.raises(TypeError, match="mask"):
        (leaf(VALUES) * 2).backward_sync(np.ma.masked_equal(VALUES, 2))


def test_a_matrix_can_be_converted_assigned_and_given_to_a_layer():
    matrix, t = VALUES.view(np.matrix), ag.zeros((2, 2))
    t[...] = matrix
    assert t.tolist() == ag.tensor(matrix).tolist() == VALUES.tolist()
    assert ag.nn.functional.linear(matrix, leaf(np.eye(2))).tolist() == VALUES.tolist()


def test_a_subclass_that_computes_as_an_array_does_is_a_plain_array():
    x = leaf(VALUES)
    np.sum(np.dot(x * VALUES.view(Labelled), np.eye(2).view(Labelled))).backward_sync()
    assert x.grad.tolist() == VALUES.tolist()


@pytest.mark.parametrize("function", [np.ma.squeeze, np.ma.zeros_like, np.ma.diag])
def test_np_ma_is_told_that_a_tensor_has_no_mask(function):
    with pytest.raises(AttributeError, match="cannot carry a mask"):
        function(ag.ones(2))
