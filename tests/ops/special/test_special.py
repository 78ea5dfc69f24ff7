import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import agrad as ag
from tests.ops.derivatives import assert_close, derivatives, slope, slopes


def test_scipy_is_imported_only_when_its_functions_are_first_used():
    program = """
import sys, agrad as ag
assert "scipy" not in sys.modules
from scipy import special
x = ag.tensor(0.0, requires_grad=True)
for f in (special.expit, special.ndtr, special.rgamma, special.j1):
    assert f(x).requires_grad
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "call",
    [
        special.logsumexp,
        lambda t: special.logsumexp([1.0, 2.0], b=t),
        special.softmax,
        special.log_softmax,
        lambda t: special.polygamma(1, t),
        lambda t: special.multigammaln(t, 2),
    ],
)
def test_scipys_functions_that_never_dispatch_refuse_a_recorded_tensor(call):
    with pytest.raises(ag.NotDifferentiableError, match=r"Use agrad\.scipy\.special"):
        call(ag.tensor([1.0, 2.0], requires_grad=True))


@pytest.mark.parametrize(
    "function",
    [
        *(special.gammainc, special.gammaincc, special.jv, special.yv, special.yn),
        *(special.iv, special.ive, special.kv, ag.special.polygamma),
        lambda a, x: special.betainc(a, 2, x),
        lambda b, x: special.betainc(2, b, x),
    ],
)
def test_a_parameter_without_a_derivative_must_be_detached(function):
    parameter = ag.tensor(2.0, requires_grad=True)
    with pytest.raises(ag.NotDifferentiableError, match="detach"):
        function(parameter, 0.5)
    assert slope(lambda x: function(parameter.detach(), x), 0.5) == slope(
        lambda x: function(2.0, x), 0.5
    )


@pytest.mark.parametrize("function", [special.gamma, special.rgamma, special.loggamma])
@pytest.mark.parametrize("z", [1.5 + 0.5j, -1.5 + 0.5j])
def test_complex_gamma_functions_have_a_first_derivative(function, z):
    expected = (function(z + 1e-6) - function(z - 1e-6)) / 2e-6
    assert_close(slope(function, z, complex), np.conjugate(expected), rtol=1e-7)


def test_complex_digamma_refuses():
    with pytest.raises(ag.NotDifferentiableError, match="complex"):
        slope(special.digamma, 1 + 1j, complex)


def test_rgamma_is_smooth_at_the_poles_of_gamma():
    assert_close(slope(special.rgamma, [0, -1, -2, -3]), [1, -1, 2, -6])
    for x in (0, 1e-13):
        assert_close(derivatives(special.rgamma, x, 2), [1, 2 * np.euler_gamma], rtol=1e-10)


def test_incomplete_functions_have_every_derivative_at_the_ends():
    assert_close(derivatives(lambda x: special.gammainc(2, x), 0, 3), [0, 1, -2])
    assert slope(lambda x: special.gammainc(2, x), np.inf) == 0
    # This one is 6 x^2 - 8 x^3 + 3 x^4.
    assert_close(derivatives(lambda x: special.betainc(2, 3, x), 0, 4), [0, 12, -48, 72])
    assert_close(derivatives(lambda x: special.betainc(2, 3, x), 1, 4), [0, 0, 24, 72])


def test_the_tails_of_the_normal_distribution_do_not_cancel():
    assert_close(derivatives(special.log_ndtr, -1e8, 2), [1e8, -1])
    assert derivatives(special.log_ndtr, 50, 2) == [0, 0]
    assert_close(slope(special.erfcx, 1e8), -1e-16 / math.sqrt(math.pi))


def test_single_precision_betaln_does_not_cancel():
    assert_close(slope(lambda a: special.betaln(a, 1), 1e6, np.float32), -1e-6, rtol=1e-5)


def test_bessel_functions_are_right_at_zero_and_far_out():
    for function in (special.j1, special.i1, special.i1e):
        assert_close(slope(function, 0), 0.5)
    assert_close(slope(special.i1e, 1e10), -special.i1e(1e10) / 2e10, rtol=1e-4)


@pytest.mark.parametrize(("function", "y"), [(special.xlogy, 0), (special.xlog1py, -1)])
def test_zero_times_the_logarithm_of_zero_has_no_gradient(function, y):
    assert slopes(function, 0, y) == [0, 0]


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, -1, (0, 1), ()])
@pytest.mark.parametrize(
    "a", [[[0, -40], [3, 3]], [[-np.inf, 1], [-np.inf, -np.inf]], [[np.inf, 1], [np.nan, 1]]]
)
def test_logsumexp_has_scipys_values(a, axis, keepdims):
    a = np.array(a, np.float32)
    ours = ag.special.logsumexp(a, axis, keepdims=keepdims).numpy()
    expected = np.asarray(special.logsumexp(a, axis, keepdims=keepdims))
    np.testing.assert_allclose(ours, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("value", [1e17, -np.inf, np.inf])
def test_a_tie_in_logsumexp_is_shared_at_any_size(value):
    assert slope(ag.special.logsumexp, [value, value]).tolist() == [0.5, 0.5]


def test_a_weight_of_zero_drops_any_term_from_logsumexp():
    gradient = slope(lambda a: ag.special.logsumexp(a, b=[0, 0, 1, 3]), [np.inf, 1e4, 2, 2])
    assert gradient.tolist() == [0, 0, 0.25, 0.75]


def test_a_weight_of_zero_still_has_a_gradient():
    assert_close(slope(lambda b: ag.special.logsumexp([1, 0], b=b), [0, 1]), [math.e, 1])


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("filler", [-np.inf, np.nan])
def test_an_unused_row_gets_no_gradient_whatever_it_holds(name, filler):
    function = getattr(ag.special, name)
    gradient = slope(lambda x: function(x, axis=1)[0], [[1, 2], [filler, filler]])
    assert gradient[1].tolist() == [0, 0]
    assert np.isfinite(gradient).all()
