"""The distributions where the op table says nothing: tails, edges, freezing and refusals."""

import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

import agrad as ag
from agrad.scipy import stats
from tests.ops.derivatives import assert_close, derivatives, leaf, slope, slopes

# name, shapes, a point whose tail underflows, and the end of the support beyond it
FAR = [
    ("norm", (), -60, -np.inf),
    ("norm", (), 60, np.inf),
    ("laplace", (), -900, -np.inf),
    ("laplace", (), 900, np.inf),
    ("expon", (), 900, np.inf),
    ("gamma", (2.5,), 900, np.inf),
    ("gamma", (3000.0,), 6000, np.inf),
    ("gamma", (3000.0,), 1200, 0),
    ("chi2", (5.0,), 2000, np.inf),
    ("chi2", (900.0,), 30, 0),
    ("t", (2000.0,), -60, -np.inf),
    ("t", (900.0,), 80, np.inf),
    ("beta", (900.0, 700.5), 0.1, 0),
    ("beta", (20.5, 900.0), 0.7, 1),
    ("lognorm", (0.01,), 0.6, 0),
    ("lognorm", (0.01,), 1.6, np.inf),
]


@pytest.mark.parametrize(("name", "shapes", "x", "end"), FAR)
def test_a_log_tail_and_its_slope_are_right_where_the_tail_underflows(name, shapes, x, end):
    dist = getattr(stats, name)(*shapes)
    here = dist.logpdf(x).item()
    stop = np.clip(end, x - 40 / abs(slope(dist.logpdf, x)), x + 40 / abs(slope(dist.logpdf, x)))
    area, _ = scipy.integrate.quad(lambda at: np.exp(dist.logpdf(at).item() - here), x, stop)
    log_tail = dist.logsf if end > x else dist.logcdf

    assert here < -750
    assert_close(log_tail(x).item(), here + np.log(abs(area)), 1e-11)
    assert_close(slope(log_tail, x), -1 / area, 1e-8)


@pytest.mark.parametrize(
    ("name", "shapes", "method", "k", "counts"),
    [
        ("poisson", (3.0,), "logsf", 400, range(401, 600)),
        ("poisson", (2000.0,), "logcdf", 300, range(301)),
        ("binom", (3000, 0.5), "logcdf", 400, range(401)),
        ("binom", (3000, 0.1), "logsf", 1500, range(1501, 3001)),
        ("nbinom", (2.5, 0.6), "logsf", 1000, range(1001, 1200)),
        ("nbinom", (2000.5, 0.3), "logcdf", 500, range(501)),
    ],
)
def test_a_discrete_log_tail_is_the_sum_of_its_terms(name, shapes, method, k, counts):
    dist, (*fixed, rate) = getattr(stats, name), shapes

    def tail(rate):
        return getattr(dist, method)(k, *fixed, rate)

    def summed(rate):
        return ag.special.logsumexp(dist.logpmf(np.array(counts), *fixed, rate))

    assert tail(rate).item() < -750
    assert_close(tail(rate).item(), summed(rate).item(), 1e-11)
    assert_close(derivatives(tail, rate, 2), derivatives(summed, rate, 2), 1e-6)


def test_a_log_tail_near_zero_keeps_its_digits():
    assert_close(stats.poisson.logcdf(40, 2.0).item(), -scipy.stats.poisson.sf(40, 2.0))


@pytest.mark.parametrize("method", stats.norm.methods)
@pytest.mark.parametrize(
    ("name", "shapes"),
    {
        "norm": (),
        "expon": (),
        "laplace": (),
        "t": (3,),
        "gamma": (2,),
        "beta": (2, 3),
        "chi2": (3,),
        "lognorm": (0.5,),
    }.items(),
)
def test_values_at_the_edges_and_for_invalid_parameters_are_scipys(name, shapes, method):
    x, scale = np.array([-np.inf, -1, 0, 0.5, 1, 2, np.nan]), np.array([[1.0], [0.0], [-1.0]])
    with np.errstate(all="ignore"):
        expected = getattr(getattr(scipy.stats, name), method)(x, *shapes, scale=scale)
    got = getattr(getattr(stats, name), method)(x, *shapes, scale=leaf(scale))
    np.testing.assert_allclose(got.numpy(), expected, 1e-13, 1e-15)


@pytest.mark.parametrize("method", ["pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"])
def test_a_point_outside_the_support_gives_gradients_of_zero(method):
    grads = slopes(lambda *args: getattr(stats.lognorm, method)(*args), -1.0, 0.5, 0.0, 2.0)
    assert grads == [0, 0, 0, 0]


@pytest.mark.parametrize("dist", [stats.norm, stats.laplace, stats.expon])
def test_infinite_bin_edges_leave_two_derivatives_finite(dist):
    def mass(edges):
        return lambda scale: np.diff(dist.cdf(edges, 0.5, scale)) @ np.array([1.0, 3.0])

    wide, infinite = mass([-1e4, 1, 1e4]), mass([-np.inf, 1, np.inf])
    assert_close(derivatives(infinite, 2.0, 2), derivatives(wide, 2.0, 2))


@pytest.mark.parametrize("method", stats.poisson.methods)
@pytest.mark.parametrize("name", ["poisson", "bernoulli", "binom", "nbinom"])
def test_discrete_values_outside_the_support_and_at_extreme_rates_are_scipys(name, method):
    k, rate = np.array([-9, -6, -1, 0, 0.5, 1, 2, 3, 9]), np.array([[0], [0.3], [1]])
    shapes = (2, rate) if "binom" in name else (rate,)
    with np.errstate(all="ignore"):
        expected = getattr(getattr(scipy.stats, name), method)(k, *shapes)
    got = getattr(getattr(stats, name), method)(k, *shapes)
    np.testing.assert_allclose(got.numpy(), expected, 1e-13, 1e-15)
    assert np.isnan(getattr(getattr(stats, name), method)(k, *shapes[:-1], -1.0)).all()


def test_gradients_are_right_at_a_rate_of_zero_or_one():
    assert_close(slope(lambda mu: stats.poisson.pmf([0, 1, 2], mu), [0, 0, 0]), [-1, 1, 0])
    assert_close(slope(lambda mu: stats.poisson.logpmf(0, mu), 0), -1)
    assert_close(
        slope(lambda p: stats.bernoulli.pmf([0, 1, 0, 1], p), [0, 0, 1, 1]), [-1, 1, -1, 1]
    )
    assert_close(slope(lambda p: stats.bernoulli.logpmf([0, 1], p), [0, 1]), [-1, 1])
    assert_close(slope(lambda p: stats.binom.pmf([4, 5, 0], [5, 5, 0], p), [1, 1, 1]), [-5, 5, 0])


def test_a_frozen_distribution_sees_its_parameters_change():
    loc = leaf(0.0)
    dist = stats.norm(loc, scale=2)
    with ag.no_grad():
        loc += 1
    dist.logpdf(x=3.0).backward_sync()
    assert loc.grad.item() == 0.5


def test_a_frozen_distribution_can_be_pickled():
    dist = pickle.loads(pickle.dumps(stats.gamma(2, scale=3)))
    assert dist.sf(1).item() == scipy.stats.gamma(2, scale=3).sf(1)


def test_frozen_multivariate_distributions_give_scipys_values():
    for name, args in {"multivariate_normal": ([0, 1], 2), "dirichlet": ([2, 3],)}.items():
        ours, theirs = (getattr(module, name)(*args) for module in (stats, scipy.stats))
        assert_close(ours.pdf([0.25, 0.75]).item(), theirs.pdf([0.25, 0.75]))


def test_an_orthant_in_three_dimensions_has_the_gradient_of_its_closed_form():
    def closed_form(root):
        cov = root @ root.T
        correlations = cov / np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
        return 1 / 8 + np.sum(np.arcsin(correlations[np.triu_indices(3, 1)])) / (4 * np.pi)

    def orthant(root):
        return stats.multivariate_normal.cdf(np.zeros(3), cov=root @ root.T)

    root = np.random.default_rng(0).normal(size=(3, 3)) + 2 * np.eye(3)
    assert_close(orthant(root).item(), closed_form(root), 0, 1e-4)
    assert_close(slope(orthant, root), slope(closed_form, root), 1e-9)


def test_an_infinite_bound_leaves_the_distribution_of_the_other_components():
    def joint(x, variance):
        return stats.multivariate_normal.cdf([np.inf, x], cov=[[1, 0.5], [0.5, variance]])

    expected = slopes(lambda x, variance: stats.norm.cdf(x, 0, np.sqrt(variance)), 0.3, 2.0)
    assert_close(slopes(joint, 0.3, 2.0), expected)


def test_a_point_off_the_support_of_a_singular_normal_is_impossible():
    got = stats.multivariate_normal.logpdf(
        [[1, 1], [1, 0]], cov=np.ones((2, 2)), allow_singular=True
    )
    assert np.isfinite(got.numpy()).tolist() == [True, False]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: stats.gamma.cdf(1, t), ag.NotDifferentiableError, "`a` in `gamma.cdf`"),
        (lambda t: stats.poisson.logpmf(t, 1), ag.NotDifferentiableError, "`k` in `poisson"),
        (lambda t: stats.poisson.pmf(3, 1, t), ag.NotDifferentiableError, "`loc` in `poisson"),
        (lambda t: stats.gamma.pdf(t), TypeError, r"are \(a, loc=0.0, scale=1.0\)"),
        (lambda t: stats.norm(t).rvs(), AttributeError, "use scipy.stats.norm"),
        (lambda t: stats.norm.pdf(t * 1j), TypeError, "real numbers"),
        (lambda t: stats.multivariate_normal.pdf(0, 0, -t), np.linalg.LinAlgError, "definite"),
        (lambda t: stats.multivariate_normal.pdf(t, [0, 0], np.eye(3)), ValueError, "shapes"),
        (lambda t: stats.dirichlet.pdf([0.5, 0.6], [t, t]), ValueError, "simplex"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(leaf(2.0))


@pytest.mark.parametrize("method", ["cdf", "logcdf", "sf"])
@pytest.mark.parametrize("name", ["gamma", "chi2", "lognorm", "t"])
def test_a_bin_that_ends_at_infinity_adds_nothing_to_the_gradient(name, method):
    tail = getattr(getattr(stats, name), method)
    with np.errstate(invalid="ignore"):
        got = derivatives(lambda scale: tail([1.0, np.inf], 4.0, scale=scale).sum(), 2.0, 2)
    assert_close(got, derivatives(lambda scale: tail(1.0, 4.0, scale=scale), 2.0, 2))


def test_the_lowest_quantile_of_lognorm_does_not_move_with_its_shape():
    assert slope(lambda s: stats.lognorm.ppf(0.0, s), 0.7) == 0


@pytest.mark.parametrize("df", [0.5, 3.0])
def test_students_tails_are_powers_where_the_square_of_the_point_overflows(df):
    for method, sign, power in [("logsf", 1, df), ("logcdf", -1, df), ("logpdf", 1, df + 1)]:
        function, x = getattr(stats.t(df), method), sign * 1e160
        assert_close(function(x).item(), function(x / 1e120).item() - power * np.log(1e120), 1e-12)
        assert_close(slope(function, x) * x, -power, 1e-9)
    far, near = (slope(lambda df, x=x: stats.t.logpdf(x, df), df) for x in (1e160, 1e40))
    assert_close(far, near - np.log(1e120), 1e-12)


@pytest.mark.parametrize("method", stats.t.methods)
@pytest.mark.parametrize("x", [-50.0, 0.3, 50.0])
def test_student_with_infinite_freedom_is_normal(method, x):
    x = 0.3 if method in ("ppf", "isf") else x
    student, normal = getattr(stats.t(np.inf), method), getattr(stats.norm, method)
    assert_close(student(x).item(), normal(x).item(), 1e-9)
    assert_close(slope(student, x), slope(normal, x), 1e-9)
    if method.endswith("pdf"):
        assert slope(lambda df: getattr(stats.t, method)(x, df), np.inf) == 0
