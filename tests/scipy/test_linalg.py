"""`agrad.scipy.linalg` and sparse constants, where the op table says nothing."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from scipy import sparse

import agrad as ag
from agrad.scipy import linalg
from agrad.scipy.sparse.linalg import spsolve
from tests.ops.derivatives import assert_close, leaf, slope

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_large_factor_has_the_gradients_of_the_inverse_that_it_stands_for(dtype, lower):
    root = RNG.normal(size=(2, 150, 150 * (1 + (dtype is complex)))).view(dtype)
    a, b = root @ root.conj().mT / 150 + np.eye(150), RNG.normal(size=(150, 2))

    def two_derivatives(solve):
        x = leaf(a, dtype)
        loss = np.sum(abs(solve((x + x.conj().mT) / 2)) ** 2)
        (first,) = ag.grad_sync(loss, x, create_graph=True)
        return first.numpy(), ag.grad_sync(np.sum(first * root).real, x)[0].numpy()

    by_factor = two_derivatives(lambda x: linalg.cho_solve(linalg.cho_factor(x, lower), b))
    assert_close(by_factor, two_derivatives(lambda x: np.linalg.solve(x, b)), 1e-9, 1e-10)


@pytest.mark.parametrize("structure", ["gen", "sym", "her", "pos", "upper triangular"])
@pytest.mark.parametrize("lower", [True, False])
def test_solve_reads_the_triangle_that_scipy_reads(structure, lower):
    a, b = RNG.uniform(size=(3, 3)) + 4 * np.eye(3), RNG.normal(size=3)
    options = {"assume_a": structure, "lower": lower, "transposed": True}
    expected = scipy.linalg.solve(a, b, **options)
    for matrix in (a, leaf(a)):
        assert_close(linalg.solve(matrix, b, **options).numpy(), expected)
    assert ag.testing.gradcheck_sync(lambda a: linalg.solve(a, b, **options), leaf(a))


def test_the_unread_triangle_may_hold_anything():
    a = np.where(np.tri(80, dtype=bool), RNG.uniform(size=(80, 80)) + 9 * np.eye(80), np.nan)

    def solution(a):
        return linalg.solve_triangular(a, np.ones(80), lower=True, check_finite=False)

    assert_close(slope(solution, a), slope(solution, np.nan_to_num(a)))


@pytest.mark.parametrize("size", [1e-200, 1.0, 1e200])
def test_the_gradient_of_expm_is_accurate_at_any_scale(size):
    a, g = RNG.normal(size=(2, 4, 4))
    expected = scipy.linalg.expm_frechet(a.T, g, compute_expm=False)
    assert_close(slope(lambda a: linalg.expm(a) * g * size, a) / size, expected, 1e-11)


def test_matrix_functions_have_gradients_at_repeated_eigenvalues():
    assert_close(slope(linalg.expm, np.zeros((2, 2))), np.ones((2, 2)))
    assert_close(slope(linalg.sqrtm, 4 * np.eye(2)), np.full((2, 2), 0.25))


def test_a_real_matrix_with_a_complex_root_has_a_real_gradient():
    assert ag.testing.gradcheck_sync(lambda a: abs(linalg.sqrtm(a)), leaf([[-2, 1], [0.5, 3]]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.cholesky([[np.nan]]), ValueError, "infs or NaNs"),
        (lambda: linalg.cholesky(-np.eye(2)), np.linalg.LinAlgError, "positive definite"),
        (
            lambda: linalg.solve_triangular(np.zeros((2, 2)), [1, 1]),
            np.linalg.LinAlgError,
            "ingular",
        ),
        (lambda: linalg.solve(np.eye(2), np.ones(3)), ValueError, r"shape \(2,\)"),
        (lambda: linalg.solve(np.eye(2), np.ones(2), assume_a="spd"), ValueError, "not 'spd'"),
        (lambda: linalg.solve_banded((1, 1), np.ones((2, 4)), np.ones(4)), ValueError, "3 rows"),
        (lambda: linalg.expm(np.ones((2, 3))), np.linalg.LinAlgError, "square"),
        (lambda: spsolve(sparse.csr_array((2, 2)), [1, 1]), np.linalg.LinAlgError, "singular"),
        (lambda: spsolve(leaf(np.eye(2)), [1, 1]), TypeError, "agrad.scipy.linalg.solve"),
        (lambda: leaf([1, 2]) @ sparse.eye(3), ValueError, r"\(2,\) and \(3, 3\)"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.dia_array])
def test_a_sparse_matrix_is_never_made_dense(kind):
    matrix, x = kind(2 * sparse.eye(50_000)), leaf(np.ones(50_000))
    tracemalloc.start()
    spsolve(matrix, ag.matmul(matrix, x @ matrix)).sum().backward_sync()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert (x.grad == 2).all()


def test_writing_to_a_sparse_matrix_after_its_use_leaves_the_gradient_alone():
    matrix, x = sparse.csr_array(2 * np.eye(2)), leaf([1, 1])
    loss = np.sum(ag.matmul(matrix, x) + x @ matrix + spsolve(matrix, x))
    matrix.data[:] = 7
    loss.backward_sync()
    assert x.grad.tolist() == [4.5, 4.5]


def test_a_hermitian_solve_ignores_the_imaginary_part_of_the_diagonal():
    got = linalg.solve(np.diag([2 + 1j, 4 - 3j]), [1.0, 1.0], assume_a="her")
    assert_close(got.numpy(), [0.5, 0.25])
