"""Calls of SciPy's and scikit-learn's own code on a tensor, and a program that checks them.

SciPy reads `SCIPY_ARRAY_API` when it is imported, so the tests run this in a process of its own.
"""

import json
import pkgutil
import warnings

import numpy as np
import sklearn

import agrad as ag

SHAPE = (8, 4)


def each(package, names, call=lambda f, x: f(x)):
    return {f"{package}.{name}": call for name in names.split()}


def two_samples(f, x):
    return f(x[:, 0], x[:, 1])


def statistic(call=lambda f, x: f(x)):
    return lambda f, x: call(f, x).statistic


def predicted(f, x):
    return f().fit(x[:, :3], x[:, 3]).predict(x[:, 1:])


def transformed(**options):
    return lambda f, x: f(**options).fit_transform(x)


def rotations(f, x):
    turn = f.from_rotvec(x[:, :3]) * f.from_quat(x).inv() * f.from_euler("xyz", x[:, 1:])
    return turn.apply(x[:, 1:]) + turn.as_rotvec() + turn.as_euler("zyx") + turn.as_matrix()[:, 0]


CALLS = {
    **each(
        "scipy.fft", "fft ifft rfft irfft hfft ihfft fftn ifftn rfftn irfftn fftshift ifftshift"
    ),
    **each("scipy.fft", "fft2 ifft2 rfft2 irfft2 dct"),
    **each("scipy.special", "logsumexp softmax log_softmax"),
    **each("scipy.stats", "zscore gzscore skew kurtosis gmean hmean sem variation entropy iqr"),
    **each("scipy.stats", "tmean tvar tstd tsem tmin tmax kstat kstatvar circmean circvar circstd"),
    **each("scipy.stats", "gstd median_abs_deviation differential_entropy"),
    **each("scipy.stats", "moment pmean lmoment", lambda f, x: f(x, 3)),
    **each("scipy.stats", "trim_mean quantile", lambda f, x: f(x, 0.3)),
    **each("scipy.stats", "zmap", two_samples),
    **each("scipy.stats", "describe", lambda f, x: f(x).variance),
    **each(
        "scipy.stats",
        "pearsonr ttest_ind ttest_rel f_oneway bartlett levene",
        statistic(two_samples),
    ),
    **each("scipy.stats", "skewtest jarque_bera chisquare power_divergence", statistic()),
    **each("scipy.stats", "ttest_1samp", statistic(lambda f, x: f(x, 0.1))),
    **each("scipy.signal", "fftconvolve oaconvolve convolve correlate", two_samples),
    **each("scipy.signal", "hilbert detrend"),
    **each("scipy.signal", "resample", lambda f, x: f(x, 5)),
    **each("scipy.signal", "welch periodogram", lambda f, x: f(x)[1]),
    **each("scipy.integrate", "trapezoid cumulative_trapezoid simpson cumulative_simpson"),
    **each("scipy.integrate", "romb", lambda f, x: f(x[:5], axis=0)),
    **each("scipy.cluster.vq", "whiten"),
    **each("scipy.optimize", "rosen rosen_der rosen_hess", lambda f, x: f(x[0])),
    **each("scipy.linalg", "block_diag"),
    **each("scipy.spatial.transform", "Rotation", rotations),
    **each(
        "scipy.spatial.transform",
        "RigidTransform",
        lambda f, x: f.from_exp_coords(x[:6, 0]).inv().apply(x[:, 1:]),
    ),
    **each("sklearn.decomposition", "PCA", transformed(n_components=2, svd_solver="full")),
    **each("sklearn.linear_model", "Ridge", lambda f, x: predicted(lambda: f(solver="svd"), x)),
    **each(
        "sklearn.preprocessing",
        "StandardScaler MinMaxScaler MaxAbsScaler Normalizer PolynomialFeatures",
        transformed(),
    ),
    **each("sklearn.preprocessing", "normalize"),
    **each(
        "sklearn.metrics.pairwise",
        "rbf_kernel linear_kernel polynomial_kernel sigmoid_kernel cosine_similarity",
    ),
    **each(
        "sklearn.metrics.pairwise",
        "euclidean_distances manhattan_distances laplacian_kernel",
        lambda f, x: f(x[:4], x[4:]),
    ),
    **each("sklearn.metrics", "mean_squared_error r2_score", two_samples),
}


def outcome(name):
    """Whether the values are those for an array and the gradient is theirs, or else why not."""
    rng = np.random.default_rng(0)
    point, direction = rng.uniform(0.2, 1, SHAPE), rng.normal(size=SHAPE)

    def call(x):
        return CALLS[name](pkgutil.resolve_name(name), x)

    x = ag.tensor(point, requires_grad=True)
    try:
        out = call(x)
    except Exception as error:
        return f"raises {error!r}"
    expected = call(point.copy())
    weights = rng.normal(size=np.shape(expected)) * (1 + 1j)
    if not isinstance(out, ag.Tensor):
        return f"wrong: gives {type(out).__name__}"
    if not np.allclose(out.numpy(), expected):
        return "wrong values"
    ahead, behind = (
        np.sum(weights * call(point + step * direction)).real for step in (1e-6, -1e-6)
    )
    loss = np.sum(weights * out).real
    slope = np.sum(ag.grad_sync(loss, x)[0].numpy() * direction) if loss.requires_grad else 0
    return "right" if np.isclose(slope, (ahead - behind) / 2e-6, 1e-5, 1e-7) else "wrong gradient"


def main():
    warnings.simplefilter("error", ag.StaleViewWarning)
    sklearn.set_config(array_api_dispatch=True)
    print(json.dumps({name: outcome(name) for name in CALLS}))


if __name__ == "__main__":
    main()
