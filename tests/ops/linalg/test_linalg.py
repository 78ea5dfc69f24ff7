"""Linear algebra where it is singular, repeated, huge or tiny. The rest is in the table."""

import itertools

import numpy as np
import pytest
from numpy import linalg
from numpy.testing import assert_allclose

import agrad as ag

ROTATION = linalg.qr(np.random.default_rng(0).standard_normal((4, 4))).Q
WEIGHTS = np.random.default_rng(1).standard_normal((4, 4))
DIAGONAL = np.diag([1.0, 1.0, 2.0, 5.0])
# Its first two eigenvalues are equal exactly, or only up to rounding.
repeated = pytest.mark.parametrize("a", [DIAGONAL, ROTATION @ DIAGONAL @ ROTATION.T])


def gradient(function, at, *directions):
    """The gradient, differentiated along each of the directions."""
    x = ag.tensor(at, requires_grad=True)
    (grad,) = ag.grad_sync(function(x), [x], create_graph=bool(directions))
    for direction in directions:
        (grad,) = ag.grad_sync(np.real(grad * direction).sum(), [x], create_graph=True)
    return grad.numpy()


def differences(function, at, step=1e-6):
    steps = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([function(at + e) - function(at - e) for e in steps], at.shape) / (2 * step)


def leibniz(a):
    rows = range(a.shape[-1])
    return sum(
        linalg.det(np.eye(len(rows))[list(columns)]) * np.prod(a[..., rows, columns], axis=-1)
        for columns in itertools.permutations(rows)
    )


@pytest.mark.parametrize("rank", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("phase", [1, 1 + 2j])
def test_det_has_every_derivative_at_any_rank(rank, order, phase):
    rng = np.random.default_rng(0)
    a = rng.integers(-3, 4, (2, 4, rank)) @ rng.integers(-3, 4, (2, rank, 4)) * 1.0 * phase
    directions = rng.standard_normal((order - 1, 4, 4))
    got = gradient(lambda x: np.real(linalg.det(x)).sum(), a, *directions)
    expected = gradient(lambda x: np.real(leibniz(x)).sum(), a, *directions)
    assert_allclose(got, expected, atol=1e-8)


def test_det_keeps_its_gradient_when_its_value_underflows():
    assert_allclose(gradient(linalg.det, 1e-200 * np.eye(2)), 1e-200 * np.eye(2))


@pytest.mark.parametrize(
    ("function", "other"),
    [
        (linalg.det, np.nan),
        (lambda x: linalg.slogdet(x).logabsdet, 0.0),
        (lambda x: linalg.qr(x).R, 0.0),
        (lambda x: linalg.norm(x, axis=(1, 2)), np.inf),
        (lambda x: linalg.svd(x).U * linalg.svd(x).S[:, None], 0.0),
    ],
)
def test_an_unused_matrix_of_a_batch_gets_zero_whatever_it_holds(function, other):
    batch = np.stack([WEIGHTS, np.full((4, 4), other)])
    with np.errstate(invalid="ignore"):
        got = gradient(lambda x: function(x)[0].sum(), batch)
    assert_allclose(got[0], gradient(lambda x: function(x).sum(), batch[:1])[0])
    assert (got[1] == 0).all()


@pytest.mark.parametrize("order", [None, 0, 1, 3, 0.5, np.inf, -np.inf])
def test_a_vector_norm_has_gradient_zero_at_zero(order):
    assert (gradient(lambda x: linalg.norm(x, order), np.zeros(3)) == 0).all()


@pytest.mark.parametrize("order", ["fro", "nuc", 1, 2, -2, np.inf])
def test_a_matrix_norm_has_gradient_zero_at_zero(order):
    assert (gradient(lambda x: linalg.norm(x, order), np.zeros((2, 3))) == 0).all()


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e200, np.float32(1e-30), np.float32(1e30)])
@pytest.mark.parametrize("order", [2, 3, -2])
def test_the_gradient_of_a_norm_is_the_same_at_any_scale(scale, order):
    x = np.array([3, -4], np.result_type(scale))
    with np.errstate(all="ignore"):
        got = gradient(lambda x: linalg.norm(x, order), x * scale)
    assert_allclose(got, gradient(lambda x: linalg.norm(x, order), x), rtol=1e-5)


def test_equal_singular_values_share_the_gradient_of_the_spectral_norm():
    assert_allclose(gradient(lambda x: linalg.norm(x, 2), np.eye(2)), np.eye(2) / 2)


ONE_TRIANGLE = [
    lambda x: (linalg.cholesky(x) * WEIGHTS).sum(),
    lambda x: (linalg.cholesky(x, upper=True) * WEIGHTS).sum(),
    lambda x: linalg.eigvalsh(x, "U") @ WEIGHTS[0],
    lambda x: (linalg.eigh(x).eigenvectors ** 2 * WEIGHTS).sum(),
]


@pytest.mark.parametrize("function", ONE_TRIANGLE)
def test_a_symmetric_matrix_gets_a_symmetric_gradient(function):
    a = WEIGHTS @ WEIGHTS.T + np.eye(4)
    expected = differences(function, a)
    assert_allclose(gradient(function, a), (expected + expected.T) / 2, atol=1e-6)


@pytest.mark.parametrize("function", ONE_TRIANGLE)
def test_any_other_matrix_gets_the_gradient_of_the_triangle_that_was_read(function):
    a = WEIGHTS + 6 * np.eye(4)
    assert_allclose(gradient(function, a), differences(function, a), atol=1e-6)


def by_eigh(x):
    return linalg.eigh(x)


def by_eig(x):
    w, v = linalg.eig(x)
    order = np.argsort(w)
    return w[order].real, v[:, order].real  # from NumPy 2.5 they are always complex


def by_svd(x):
    u, s, _ = linalg.svd(x)
    return s[::-1], u[:, ::-1]


@repeated
@pytest.mark.parametrize(
    ("decompose", "loss"),
    [
        *itertools.product(
            [by_eigh, by_svd],
            [
                lambda w, v: (w**3).sum(),
                lambda w, v: (v[:, -1] @ WEIGHTS[0]) ** 2 + (w**2).sum(),
                lambda w, v: (v[:, :2] @ v[:, :2].T * WEIGHTS).sum(),
            ],
        ),
        (by_eig, lambda w, v: (v[:, -1] @ WEIGHTS[0]) ** 2 + (w**2).sum()),
    ],
)
def test_repeated_values_do_no_harm_to_a_loss_that_ignores_the_choice(a, decompose, loss):
    def function(x):
        return loss(*decompose((x + x.T) / 2))

    assert_allclose(gradient(function, a), differences(function, a), atol=1e-6)


@repeated
def test_the_polar_factor_has_a_gradient_at_repeated_singular_values(a):
    def function(x):
        u, _, vh = linalg.svd(x)
        return (u @ vh * WEIGHTS).sum()

    assert_allclose(gradient(function, a), differences(function, a), atol=1e-6)


@repeated
@pytest.mark.parametrize("decompose", [by_eigh, by_svd])
def test_a_matrix_function_at_a_repeated_value_is_refused_not_wrong(a, decompose):
    def root(x):
        w, v = decompose(x)
        return ((v * np.sqrt(w)) @ v.T * WEIGHTS).sum()

    with pytest.raises(ag.NotDifferentiableError, match="matrix function"):
        gradient(root, a)


@pytest.mark.parametrize("weights", [WEIGHTS, 1.0, np.eye(4, k=1)])
def test_the_logarithm_of_the_identity_is_refused_not_wrong(weights):
    def logarithm(x):
        w, v = linalg.eigh(x)
        return ((v * np.log(w)) @ v.T * weights).sum()

    with pytest.raises(ag.NotDifferentiableError, match="matrix function"):
        gradient(logarithm, np.eye(4))


@pytest.mark.parametrize(
    ("a", "weights"),
    [
        (DIAGONAL, WEIGHTS),
        (ROTATION @ DIAGONAL @ ROTATION.T, WEIGHTS),
        (np.zeros((4, 4)), np.eye(4, k=1)),
    ],
)
def test_a_matrix_function_through_eig_is_refused_at_a_repeated_value(a, weights):
    def exponential(x):
        w, v = linalg.eig(x)
        return ((v * np.exp(w)) @ linalg.inv(v) * weights).real.sum()

    with pytest.raises(ag.NotDifferentiableError, match="matrix function"):
        gradient(exponential, a)


def test_singular_vectors_without_full_rank_have_a_gradient_but_no_second_derivative():
    def function(x):
        return (linalg.svd(x, False).U[:, 0] @ WEIGHTS[0]) ** 2

    a = WEIGHTS[:, :2] @ ROTATION[:2, :3]
    assert_allclose(gradient(function, a), differences(function, a), atol=1e-6)
    with pytest.raises(ag.NotDifferentiableError, match="full rank"):
        gradient(function, a, WEIGHTS[:, :3])


def test_a_second_derivative_at_a_repeated_value_is_refused_not_wrong():
    with pytest.raises(ag.NotDifferentiableError, match="second derivative"):
        gradient(lambda x: (linalg.eigvalsh(x) ** 2).sum(), DIAGONAL, WEIGHTS)


@pytest.mark.parametrize("shape", [(2, 3), (3, 3), (4, 3)])
def test_a_null_vector_has_a_gradient(shape):
    def function(x):
        return (linalg.svd(x).Vh[-1] @ WEIGHTS[0, :3]) ** 2

    a = WEIGHTS[: shape[0], :3] * [1, 1, 0]
    assert_allclose(gradient(function, a), differences(function, a), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "at", "message"),
    [
        (lambda x: linalg.eigh(x)[1][:, 0].sum(), DIAGONAL, "choice of its vectors"),
        (lambda x: linalg.eigh(x)[1].imag.sum(), WEIGHTS + 1j * ROTATION, "phases"),
        (lambda x: linalg.svd(x).U.real.sum(), WEIGHTS + 1j * ROTATION, "phases"),
        (lambda x: linalg.svd(x).U.sum(), WEIGHTS[:, :2], "arbitrary basis"),
        (lambda x: linalg.qr(x, "complete").Q.sum(), WEIGHTS[:, :2], "arbitrary basis"),
        (lambda x: linalg.qr(x).Q.sum(), np.zeros((3, 2)), "linearly dependent"),
        (lambda x: linalg.qr(x, "raw"), WEIGHTS, "mode 'raw'"),
        (lambda x: linalg.svd(x, False).U.sum(), WEIGHTS[:, :2] * [1, 0], "value is 0"),
        (lambda x: (linalg.eigvals(x) ** 2).real.sum(), [[1.0, 1.0], [0.0, 1.0]], "full set"),
        (lambda x: linalg.norm(x, x[0]), WEIGHTS[0], "order of a norm"),
    ],
)
def test_what_has_no_gradient_is_refused(function, at, message):
    with pytest.raises(ag.NotDifferentiableError, match=message):
        gradient(function, at)


@pytest.mark.parametrize("name", ["eig", "eigh", "qr", "slogdet", "svd"])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_results_have_numpys_field_names(name, requires_grad):
    function = getattr(linalg, name)
    result = function(ag.tensor(WEIGHTS, requires_grad=requires_grad))
    assert result._fields == function(WEIGHTS)._fields
    assert all(isinstance(part, ag.Tensor) for part in result)


def test_a_large_system_with_one_right_hand_side_has_the_right_gradient():
    a = np.random.default_rng(0).standard_normal((120, 120)) + 30 * np.eye(120)
    got = gradient(lambda b: linalg.solve(a, b).sum(), np.ones(120))
    assert_allclose(got, linalg.inv(a).sum(0))


@pytest.mark.parametrize("scales", [(1e-20, 1, 1), (1e100, 1, 1e-100), (1, 1e-30, 1e-30)])
@pytest.mark.parametrize("transposed", [False, True])
def test_det_of_a_singular_matrix_keeps_its_small_rows_and_columns(scales, transposed):
    a = np.array([[1.0, 2, 3], [4, 5, 7], [0, 0, 0]]) * np.array(scales)[:, None]
    expected = np.array([[0, 0, 0], [0, 0, 0], np.cross(a[0], a[1])])
    if transposed:
        a, expected = a.T, expected.T
    x = ag.tensor(a, requires_grad=True)
    linalg.det(x).backward_sync()
    np.testing.assert_allclose(x.grad.numpy(), expected, rtol=1e-11)


def test_the_first_power_of_a_matrix_is_that_matrix_as_in_numpy():
    matrix = ag.ones((2, 2))
    assert np.linalg.matrix_power(matrix, 1) is matrix
