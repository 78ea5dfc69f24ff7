import operator

import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import assert_close, slopes

ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
}
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
INTEGER = ["floordiv", "and", "or", "xor", "lshift", "rshift"]
A, B = np.array([[1.5, 2.0], [3.0, 0.5]]), np.array([[2.0, 2.0], [0.75, 4.0]])


def named(name):
    return getattr(operator, f"__{name}__")


def leaf(value):
    return ag.tensor(value, requires_grad=True)


@pytest.mark.parametrize("name", ARITHMETIC)
@pytest.mark.parametrize("other", [B, B.tolist()], ids=["array", "list"])
def test_arithmetic_is_recorded_with_the_tensor_on_either_side(name, other):
    function, (left, right) = named(name), slopes(ARITHMETIC[name], A, B)
    assert np.array_equal(function(leaf(A), other).numpy(), function(A, B))
    assert np.array_equal(function(other, leaf(A)).numpy(), function(B, A))
    assert_close(slopes(lambda x: function(x, other), A), [left])
    assert_close(slopes(lambda y: function(A.tolist(), y), B), [right])


@pytest.mark.parametrize("name", ARITHMETIC)
def test_in_place_arithmetic_changes_the_tensor_and_is_recorded(name):
    def update(x, y):
        target = x.copy()
        assert named(f"i{name}")(target, y) is target
        assert np.array_equal(target.numpy(), named(name)(A, B))
        return target

    assert_close(slopes(update, A, B), slopes(ARITHMETIC[name], A, B))


@pytest.mark.parametrize(("function", "sign"), [(operator.neg, -1), (operator.pos, 1), (abs, -1)])
def test_unary_operators_are_recorded(function, sign):
    assert slopes(function, -2) == [sign]


@pytest.mark.parametrize("exponent", [2, 0.5, 2.0, 3, -1.0])
@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.complex128])
def test_a_power_has_the_bits_of_an_arrays(exponent, dtype):
    x = np.linspace(1, 5, 7).astype(dtype)
    np.testing.assert_array_equal((ag.tensor(x) ** exponent).numpy(), x**exponent, strict=True)


@pytest.mark.parametrize("name", [*COMPARISONS, "floordiv"])
def test_operators_without_a_gradient_give_plain_arrays(name):
    function, nested = named(name), [[leaf(2.0), 2.0], leaf([0.75, 4.0])]
    for other in (B, leaf(B), nested):
        for result, expected in [
            (function(leaf(A), other), function(A, B)),
            (function(other, leaf(A)), function(B, A)),
        ]:
            assert type(result) is np.ndarray
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("name", INTEGER)
def test_integer_operators_work_on_either_side_and_in_place(name):
    function, x = named(name), np.array([1, 6], np.int8)
    t = ag.tensor(x)
    np.testing.assert_array_equal(function(t, 3), function(x, 3), strict=True)
    np.testing.assert_array_equal(function(3, t), function(3, x), strict=True)
    assert named(f"i{name}")(t, 3) is t
    np.testing.assert_array_equal(t.numpy(), function(x, 3), strict=True)


def test_a_mask_can_be_inverted():
    assert (~ag.tensor([True, False])).tolist() == [False, True]


def test_floor_division_in_place_leaves_no_gradient_behind():
    x = leaf([3.0, 5.0])
    y = x.copy()
    y //= 2
    assert ag.grad_sync((y * x).sum(), [x])[0].tolist() == [1, 2]


def test_divmod_gives_a_plain_quotient_and_a_recorded_remainder():
    x = leaf(3.0)
    (q, r), (reflected_q, reflected_r) = divmod(x, 2), divmod(7, x)
    assert (q, r.item(), reflected_q, reflected_r.item()) == (1, 1, 2, 1)
    assert ag.grad_sync(r + reflected_r, [x])[0].item() == 1 - 2


def test_a_tensor_differs_from_none_in_every_element():
    assert operator.eq(leaf([1, 2]), None).tolist() == [False, False]
    assert operator.ne(leaf([1, 2]), None).tolist() == [True, True]


def test_membership_looks_at_every_element():
    assert 3 in leaf(A)
    assert leaf(7.0) not in leaf(A)


def test_tensors_hash_by_identity():
    assert len({leaf(A), leaf(A)}) == 2


def test_an_operand_that_opts_out_of_ufuncs_gets_its_turn():
    class Other:
        __array_ufunc__ = None

        def __rmul__(self, left):
            return "mine"

    assert leaf(A) * Other() == "mine"
    assert leaf(1.0) == pytest.approx(1 + 1e-9)


def test_an_operand_that_is_no_number_raises():
    with pytest.raises(TypeError, match="tensors hold numbers"):
        leaf(A) + None
