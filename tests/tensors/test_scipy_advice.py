"""When SciPy or scikit-learn converts a recorded tensor, the error names the way out."""

import numpy as np
import pytest
from scipy import fft, integrate, interpolate, linalg, optimize, signal, sparse, special, stats
from scipy.spatial.transform import Rotation
from sklearn.decomposition import PCA

import agrad as ag
from tests.ops.derivatives import leaf

FLAG = "SCIPY_ARRAY_API=1"


@pytest.mark.parametrize(
    ("call", "culprit", "way_out"),
    [
        (
            lambda t: stats.norm.logpdf(t),
            "scipy.stats.norm.logpdf",
            "agrad.scipy.stats.norm.logpdf",
        ),
        (lambda t: stats.gamma(2).sf(t), "scipy.stats.gamma.sf", "agrad.scipy.stats.gamma.sf"),
        (lambda t: stats.poisson.pmf(1, t), "stats.poisson.pmf", "agrad.scipy.stats.poisson"),
        (
            lambda t: stats.multivariate_normal.logpdf([0, 0], cov=t),
            "scipy.stats.multivariate_normal.logpdf",
            "agrad.scipy.stats.multivariate_normal.logpdf",
        ),
        (lambda t: stats.cauchy.pdf(t), "scipy.stats.cauchy.pdf", "no twin"),
        (stats.zscore, "scipy.stats.zscore", FLAG),
        (stats.skew, "scipy.stats.skew", FLAG),
        (linalg.cho_factor, "scipy.linalg.cho_factor", "agrad.scipy.linalg.cho_factor"),
        (linalg.expm, "scipy.linalg.expm", "agrad.scipy.linalg.expm"),
        (linalg.eigh, "scipy.linalg.eigh", "np.linalg.eigh"),
        (special.logsumexp, "scipy.special.logsumexp", "agrad.scipy.special.logsumexp"),
        (lambda t: signal.convolve2d(t, t), "scipy.signal.convolve2d", "agrad.scipy.signal"),
        (fft.rfft, "scipy.fft.rfft", FLAG),
        (lambda t: Rotation.from_quat(t.ravel()), "Rotation.from_quat", FLAG),
        (lambda t: PCA().fit(t), "sklearn.decomposition.PCA.fit", "array_api_dispatch"),
        (lambda t: sparse.csr_matrix(np.eye(2)) * t, "sparse", "ag.matmul(S, t)"),
        (lambda t: sparse.eye(2).tocsr() @ t, "sparse", "ag.matmul(S, t)"),
        (
            lambda t: sparse.linalg.spsolve(sparse.eye(2).tocsr(), t),
            "scipy.sparse.linalg.spsolve",
            "agrad.scipy.sparse.linalg.spsolve",
        ),
        (lambda t: interpolate.CubicSpline([0, 1], t), "scipy.interpolate.CubicSpline", "no twin"),
        (lambda t: optimize.fsolve(np.sin, t), "optimize.fsolve", "optimize.root"),
        (lambda t: optimize.minimize(np.sum, t[0]), "minimize", "value_and_grad"),
        (lambda t: integrate.quad(lambda x: np.array(t), 0, 1), "turning this", "ag.array"),
    ],
)
def test_the_error_names_the_function_and_the_way_out(call, culprit, way_out, monkeypatch):
    monkeypatch.delenv("SCIPY_ARRAY_API", raising=False)
    with pytest.raises(ag.NotDifferentiableError) as caught:
        call(leaf([[2, 1], [1, 3]]))
    blamed, _, advice = str(caught.value).partition("its gradient.")
    assert culprit in blamed
    assert way_out in advice


@pytest.mark.parametrize("function", [lambda t, s: t * s, lambda t, s: s + t, np.dot])
def test_a_sparse_operand_outside_a_matrix_product_is_named(function):
    with pytest.raises(TypeError, match=r"t @ S.*toarray"):
        function(ag.tensor(np.eye(2), requires_grad=True), sparse.csr_matrix(np.eye(2)))
