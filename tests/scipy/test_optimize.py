"""The root finders: methods, large systems and failures."""

import numpy as np
import pytest

import agrad as ag
from agrad.scipy.optimize import fixed_point, root
from tests.ops.derivatives import assert_close, derivatives, leaf, slope


@pytest.mark.parametrize("method", ["hybr", "lm", "broyden1", "krylov", "df-sane"])
def test_each_method_gives_the_true_gradient(method):
    got = slope(lambda a: root(lambda x: x**3 - a, [1.8, 1.2], method=method).x, [8, 1])
    assert_close(got, [1 / 12, 1 / 3], 1e-4)


def test_the_function_may_give_its_jacobian():
    def cube_root(a):
        return root(lambda x, a: (x**3 - a, np.diag(3 * x**2)), [1.0], a, jac=True).x

    assert_close(derivatives(cube_root, 8.0, 3), [1 / 12, -1 / 144, 10 / 27 / 256], 1e-7)


def test_the_start_gets_a_gradient_of_zero():
    assert slope(lambda x0: fixed_point(np.cos, x0), 1.0) == 0


def test_a_large_fixed_point_needs_few_products_and_matches_unrolling():
    rng, calls = np.random.default_rng(0), []
    inputs, weights = rng.normal(size=(40, 10)), rng.normal(size=(10, 10)) / 10

    def layer(z, w):
        out = np.tanh(z @ w + inputs)
        if out.requires_grad:
            out.register_hook(lambda g: calls.append(1))
        return out

    def unrolled(w):
        z = inputs
        for _ in range(60):
            z = layer(z, w)
        return z

    got = slope(lambda w: fixed_point(layer, inputs, (w,), 1e-11, method="iteration"), weights)
    assert len(calls) < inputs.size / 5
    assert_close(got, slope(unrolled, weights), 1e-7)


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_an_equation_with_no_root_raises(method):
    with pytest.raises(RuntimeError, match="did not converge"):
        root(lambda x: x * x + leaf(1.0), [1.0], method=method)


def test_a_fixed_point_that_is_not_reached_raises():
    with pytest.raises(RuntimeError, match="converge"):
        fixed_point(lambda x, a: x + a, 0.0, (leaf(1.0),), maxiter=9, method="iteration")


def test_a_root_that_is_not_isolated_has_no_gradient():
    with pytest.raises(ag.NotDifferentiableError, match="singular"):
        slope(lambda a: root(lambda x: [x[0] - a, 2 * x[0] - 2 * a], [1.0, 0.0]).x, 1.0)


def test_a_point_that_only_passes_for_a_root_has_no_gradient():
    with pytest.raises(ag.NotDifferentiableError, match="no root"):
        slope(lambda a: root(lambda x: 1e-9 * (x * x - a), [1.0], method="broyden1").x, 9.0)


def test_a_root_that_is_smaller_than_the_tolerance_gives_no_wrong_gradient():
    def square_root(a, **options):
        return root(lambda x: x * x - a, [1.0], method="krylov", options=options).x

    with pytest.raises(ag.NotDifferentiableError, match="tighter tolerance"):
        slope(square_root, 1e-8)
    assert_close(slope(lambda a: square_root(a, fatol=1e-14), 1e-8) / 5000, 1, 1e-4)


def test_a_root_at_zero_has_its_gradient():
    got = slope(lambda a: root(lambda x: np.expm1(x) - a, [1.0], method="broyden1").x, 0.0)
    assert_close(got, 1, 1e-4)
