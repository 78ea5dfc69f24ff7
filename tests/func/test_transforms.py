"""What each transform computes, what it takes, and what it refuses."""

import collections

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import agrad as ag
from agrad.func import grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp

X = np.array([0.5, -1.2, 2.0])
V = np.array([1.0, 3.0, -2.0])
A = np.arange(6.0).reshape(2, 3) / 7
Pair = collections.namedtuple("Pair", "first second")


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def layer(x):
    return np.tanh(A @ x)


def cubed(x):
    return np.sum(x * x * x)


def all_seven(f, x, v):
    """The derivative that each transform gives of a scalar function."""
    return [
        grad(f)(x),
        value_and_grad(f)(x)[1],
        jacobian(f)(x),
        vjp(f, x)[1](1.0)[0],
        jvp(f, (x,), (v,))[1],
        hessian(f)(x),
        hvp(f)(x, v),
    ]


def test_the_derivatives_of_rosenbrock_equal_scipys():
    first, second = optimize.rosen_der(X), optimize.rosen_hess(X)
    expected = [first, first, first, first, first @ V, second, second @ V]

    for got, wanted in zip(all_seven(rosenbrock, X, V), expected, strict=True):
        assert_allclose(got, wanted, rtol=1e-13, strict=True)
    assert value_and_grad(rosenbrock)(X)[0] == optimize.rosen(X)


def test_both_products_agree_with_the_jacobian():
    matrix = (1 - layer(X) ** 2)[:, None] * A
    value, pullback = vjp(layer, X)

    assert_array_equal(value, layer(X))
    assert_allclose(jacobian(layer)(X), matrix, strict=True)
    assert_allclose(jvp(layer, (X,), (V,))[1], matrix @ V, strict=True)
    for cotangent in (V[:2], V[1:]):
        assert_allclose(pullback(cotangent)[0], cotangent @ matrix, strict=True)


@pytest.mark.parametrize(
    ("method", "second_order"),
    [
        ("BFGS", {}),
        ("L-BFGS-B", {}),
        ("trust-exact", {"hess": hessian(rosenbrock)}),
        ("trust-ncg", {"hessp": hvp(rosenbrock)}),
    ],
)
def test_scipy_minimises_with_them(method, second_order):
    f = value_and_grad(rosenbrock)

    result = optimize.minimize(f, np.zeros(3), jac=True, method=method, **second_order)

    assert_allclose(result.x, 1, atol=1e-3)


def test_arrays_in_give_arrays_that_the_caller_owns():
    x = X.copy()
    results = [*all_seven(np.sum, x, x), *jvp(lambda x: x, (x,), (x,))]

    for result in results:
        assert isinstance(result, np.ndarray | np.float64)
        result *= 0
    assert_array_equal(x, X)


def test_a_number_gives_a_scalar_and_a_0d_array_an_array():
    assert type(grad(cubed)(2.0)) is np.float64
    assert type(grad(cubed)(np.array(2.0))) is np.ndarray


def test_float32_stays_float32():
    assert {r.dtype.name for r in all_seven(cubed, X.astype(np.float32), V)} == {"float32"}


def test_integers_are_differentiated_as_floats():
    assert grad(lambda x: np.sum(x / 4))(np.arange(2)).tolist() == [0.25, 0.25]


def test_shapes_are_the_outputs_and_then_the_inputs():
    assert jacobian(lambda m: m.T)(A).shape == (3, 2, 2, 3)
    assert hessian(layer)(X).shape == (2, 3, 3)
    assert jacobian(np.sin)(np.zeros((0, 2))).shape == (0, 2, 0, 2)


def test_what_the_output_does_not_depend_on_gets_zeros():
    for result in all_seven(lambda x: 7.0, X, V):
        assert_array_equal(result, 0)
    assert_array_equal(hessian(np.sum)(X), np.zeros((3, 3)), strict=True)
    assert jvp(np.argmax, (X,), (V,)) == (2, 0)


def test_an_argument_may_be_returned_as_it_is_and_twice():
    assert jvp(lambda x: (x, x), (2.0,), (3.0,)) == ((2, 2), (3, 3))
    assert vjp(lambda x: (x, x), 2.0)[1]((3.0, 4.0)) == (7,)


def test_argnums_picks_arguments_and_the_rest_pass_through():
    def f(a, label, b, *, scale):
        assert label == "label"
        return a * b * b * scale

    args = (2.0, "label", 3.0)
    assert grad(f)(*args, scale=10) == 90
    assert grad(f, argnums=-1)(*args, scale=10) == 120
    assert grad(f, argnums=(2, 0))(*args, scale=10) == (120, 90)
    assert hessian(f, argnums=(0, 2))(*args, scale=10) == ((0, 60), (60, 40))
    assert hvp(f, argnums=(0, 2))(*args, scale=10, vector=(1.0, 2.0)) == (120, 140)


def test_gradients_come_in_the_containers_of_the_argument():
    def f(p):
        return p["pair"].first * p["pair"].second[0] + 5 * p["more"]["x"][0]

    more = collections.defaultdict(list, x=(1.0,))
    result = grad(f)({"pair": Pair(2.0, [3.0]), "none": None, "more": more})

    assert result == {"pair": Pair(3, [2]), "none": None, "more": {"x": (5,)}}
    assert (type(result["pair"]), type(result["more"])) == (Pair, collections.defaultdict)


def test_a_jacobian_has_the_inputs_containers_inside_the_outputs():
    result = jacobian(lambda p: {"sum": p[0] + p[1], "product": p[0] * p[1]})([2.0, 3.0])

    assert result == {"sum": [1, 1], "product": [3, 2]}


def test_directions_are_matched_by_key_and_not_by_order():
    point, direction = {"a": 2.0, "b": 3.0}, {"b": 0.0, "a": 1.0}

    def product(p):
        return p["a"] * p["b"]

    assert jvp(product, (point,), (direction,)) == (6, 3)
    assert hvp(product)(point, direction) == {"a": 0, "b": 1}
    assert vjp(lambda x: {"a": x * 2, "b": x * 3}, 1.0)[1](direction) == (2,)


def test_aux_comes_back_as_arrays_beside_each_result():
    def f(x):
        return x * x * x, {"double": x * 2, "label": "text"}

    aux = {"double": 4, "label": "text"}
    assert grad(f, has_aux=True)(2.0) == jacobian(f, has_aux=True)(2.0) == (12, aux)
    assert value_and_grad(f, has_aux=True)(2.0) == ((8, aux), 12)
    assert hessian(f, has_aux=True)(2.0) == hvp(f, has_aux=True)(2.0, 1.0) == (12, aux)
    assert jvp(f, (2.0,), (1.0,), has_aux=True) == (8, 12, aux)
    assert vjp(f, 2.0, has_aux=True)[2] == aux
    assert type(hessian(f, has_aux=True)(2.0)[1]["double"]) is np.float64


def test_the_function_may_change_its_arguments_and_the_callers_stay():
    def f(p):
        p["x"][0] = p["x"][1] * p["x"][2]
        return np.sum(p.pop("x"))

    point = {"x": X.copy()}

    assert_allclose(grad(f)(point)["x"], [0, 1 + X[2], 1 + X[1]])
    assert_array_equal(point["x"], X)


def test_a_pullback_keeps_the_values_that_the_function_saw():
    x = X.copy()
    _, pullback = vjp(cubed, x)
    x[:] = 0

    assert_allclose(pullback(1.0)[0], 3 * X * X)


def test_jvp_is_sound_where_a_slope_is_infinite():
    def guarded(x):
        with np.errstate(all="ignore"):
            return np.where(x > 0, x * np.log(x), 0)

    x = np.array([0.0, 0.0, 1.0])
    assert jvp(np.sqrt, (x,), ([0.0, 1.0, 1.0],))[1].tolist() == [0, np.inf, 0.5]
    assert jvp(guarded, (x,), (np.ones(3),))[1].tolist() == [0, 0, 1]


def test_complex_derivatives():
    z, v = 1 + 2j, 3 - 1j

    assert grad(lambda z: (z * np.conj(z)).real)(z) == 2 * z
    assert hvp(lambda z: (z * z).real)(z, v) == 2 * np.conj(v)
    assert vjp(lambda z: z * z, z)[1](v) == (np.conj(2 * z) * v,)
    assert jvp(lambda z: z * z, (z,), (v,))[1] == 2 * z * v
    assert jvp(np.conj, (z,), (v,))[1] == np.conj(v)
    assert jacobian(lambda z: z * z)(z) == 2 * z
    assert hessian(lambda z: z * z * z)(z) == 6 * z
    assert jacobian(lambda x: np.exp(1j * x))(0.0) == 1j
    assert_allclose(jacobian(np.fft.fft)(X + 1j), np.fft.fft(np.eye(3)), atol=1e-15)


@pytest.mark.parametrize("f", [np.conj, lambda z: np.stack([1e10 * z, np.conj(z)])])
def test_a_function_that_is_not_holomorphic_has_no_jacobian(f):
    with pytest.raises(ag.NotDifferentiableError, match="not holomorphic"):
        jacobian(f)(1 + 2j)


def doubling(rule):
    class Double(ag.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, g):
            return rule(g)

    return Double.apply


def doubling_with_a_hook(rule):
    def double(x):
        y = x + 0
        y.register_hook(rule)
        return y

    return double


@pytest.mark.parametrize("make", [doubling, doubling_with_a_hook])
@pytest.mark.parametrize(
    "rule",
    [lambda g: g.numpy() * 2, lambda g: g.detach() * 2, lambda g: np.clip(g * 2, -1, 1)],
    ids=["array", "detached", "clipped"],
)
@pytest.mark.parametrize("around", [lambda f, x: f(x), lambda f, x: f(x * x) + x])
def test_jvp_refuses_a_backward_that_it_cannot_transpose(make, rule, around):
    with pytest.raises(ag.NotDifferentiableError, match=r"np\.\* functions"):
        jvp(lambda x: around(make(rule), x), (X,), (V,))


@pytest.mark.parametrize("make", [doubling, doubling_with_a_hook])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex128])
def test_jvp_goes_through_a_linear_backward_even_where_only_rounding_is_left(make, dtype):
    double = make(lambda g: g * 2)
    x, v = np.random.default_rng(0).uniform(1, 2, (2, 1000)).astype(dtype)
    eps = np.finfo(dtype).eps

    assert_allclose(jvp(lambda x: double(x) * 3, (x,), (v,))[1], 6 * v, rtol=4 * eps)
    _, flat = jvp(lambda x: np.sum((y := double(x)) / np.sum(y)), (x,), (v,))
    assert abs(flat) < 100 * eps


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(X), TypeError, "takes a function, not ndarray"),
        (lambda: grad(np.sum, X), TypeError, r"call it as grad\(f\)\(x\)"),
        (lambda: grad(np.sum, 1)(X), TypeError, "out of range"),
        (lambda: grad(np.sum)(a=X), TypeError, "by position"),
        (lambda: grad(np.dot, (0, -2))(X, X), ValueError, "twice"),
        (lambda: grad(np.sum)({"a": ["text"]}), TypeError, r"args\[0\]\['a'\]\[0\] must be"),
        (lambda: grad(np.sin)(X), ag.GradientShapeError, r"returned shape \(3,\)"),
        (lambda: grad(lambda x: (x, x))(1.0), TypeError, "has_aux=True"),
        (lambda: grad(np.sin, has_aux=True)(1.0), TypeError, "must return a pair"),
        (lambda: grad(lambda x: None)(1.0), TypeError, "returned None"),
        (lambda: grad(lambda x: x * 1j)(1.0), TypeError, "real output"),
        (lambda: grad(lambda x: np.array([x]).sum())(1.0), ag.NotDifferentiableError, "drop"),
        (lambda: hvp(np.dot)(X, X, V), TypeError, "vector=v"),
        (lambda: hvp(np.sum)(X, 1.0), ag.GradientShapeError, r"vector must have shape \(3,\)"),
        (lambda: vjp(np.sin), TypeError, r"vjp\(f, x\)"),
        (lambda: vjp(np.sin, 1.0)[1](1j), TypeError, "cotangent is complex"),
        (lambda: jvp(np.sin, X, V), TypeError, "must be tuples"),
        (lambda: jvp(np.add, (X, X), (V,)), ValueError, "tuple of length 2"),
        (lambda: jvp(len, ({"a": X},), ({"b": V},)), ValueError, r"keys \['a'\]"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
