"""The multivariate normal and Dirichlet distributions."""

from __future__ import annotations

import math

import numpy as np
from scipy import stats

from agrad.graph.value import plain
from agrad.ops.linalg.matrices import from_triangle
from agrad.ops.linalg.triangular import triangular_solved
from agrad.ops.special.unwrapped import special
from agrad.primitives.bound_rules import repair_zeros
from agrad.primitives.following import refuse
from agrad.primitives.op import primitive
from agrad.primitives.operands import Array, Operand
from agrad.primitives.publishing import implements
from agrad.scipy.linalg.operands import checked
from agrad.scipy.stats.distribution import Distribution, Formula, ratio, real
from agrad.scipy.stats.orthants import below

_LOG_TAU = math.log(math.tau)
# As in SciPy: the share of the largest eigenvalue below which one counts as 0, and how many times
# that a point may lie off the support.
_RANK_CUTOFF, _SUPPORT_MARGIN = 1e6 * np.finfo(float).eps, 1e3


class MultivariateNormal(Distribution):
    """The multivariate normal distribution. The last axis of a point holds its components."""

    methods = ("pdf", "logpdf", "cdf", "logcdf", "entropy")

    @implements()
    def logpdf(
        self,
        x: Operand,
        mean: Operand | None = None,
        cov: Operand = 1,
        allow_singular: bool = False,
    ) -> Array:
        """The logarithm of the density. `cov` may be a number, a diagonal or a matrix."""
        return _at_points(_on_subspace if allow_singular else _of_full_rank, x, mean, cov)

    @implements()
    def pdf(
        self,
        x: Operand,
        mean: Operand | None = None,
        cov: Operand = 1,
        allow_singular: bool = False,
    ) -> Array:
        """The density."""
        return np.exp(self.logpdf(x, mean, cov, allow_singular))

    @implements()
    def cdf(
        self,
        x: Operand,
        mean: Operand | None = None,
        cov: Operand = 1,
        allow_singular: bool = False,
    ) -> Array:
        """The probability that no component exceeds that of `x`, to SciPy's accuracy of 1e-5."""
        if allow_singular:
            raise NotImplementedError("`multivariate_normal.cdf` needs a covariance of full rank.")
        return _at_points(_probability_below, x, mean, cov)

    @implements()
    def logcdf(
        self,
        x: Operand,
        mean: Operand | None = None,
        cov: Operand = 1,
        allow_singular: bool = False,
    ) -> Array:
        """The logarithm of `cdf`, and so no more accurate in the tails."""
        return np.log(self.cdf(x, mean, cov, allow_singular))

    @implements()
    def entropy(
        self, mean: Operand | None = None, cov: Operand = 1, allow_singular: bool = False
    ) -> Array:
        """The differential entropy."""
        _, matrix = _mean_and_covariance(mean, cov)
        if allow_singular:
            rank, log_determinant, _ = _spectrum(matrix)
        else:
            rank, log_determinant = len(matrix), _log_determinant(_factor(matrix))
        return (rank * (1 + _LOG_TAU) + log_determinant) / 2


def _at_points(function: Formula, x: Operand, mean: Operand | None, cov: Operand) -> Array:
    """`function(offsets, covariance)`, with a row of offsets from the mean for each point."""
    center, matrix = _mean_and_covariance(mean, cov)
    points, size = real(x), len(center)
    if points.ndim < 2:
        points = points.reshape(-1, 1) if size == 1 else points.reshape(1, -1)
    if points.shape[-1] not in (1, size):
        raise ValueError(f"each point needs {size} components, but `x` has shape {points.shape}.")
    offsets = points - center
    return _squeezed(function(offsets.reshape(-1, size), matrix).reshape(offsets.shape[:-1]))


def _squeezed(values: Array) -> Array:
    """Without axes of length 1. One point gives a scalar, as in SciPy: see Note [Scalars]."""
    return np.squeeze(values)[()]


def _symmetric(cov: Array) -> Array:
    """The matrix that the lower triangle stands for. See Note [One triangle]."""
    cov = from_triangle(cov, False, "multivariate_normal")
    return np.where(np.tri(len(cov), dtype=bool), cov, cov.T)


def _probability_below(offsets: Array, cov: Array) -> Array:
    _factor(plain(cov))  # to refuse what is no covariance matrix
    return below(offsets, _symmetric(cov))


def _mean_and_covariance(mean: Operand | None, cov: Operand | None) -> tuple[Array, Array]:
    matrix = checked(real(1 if cov is None else cov), check_finite=True)
    center = np.zeros(matrix.shape[:1] or 1) if mean is None else real(mean)
    if center.size == 1:
        center = center.reshape(1)
    size = len(center)
    if center.ndim != 1 or matrix.shape not in ((), (size,), (size, size)):
        raise ValueError(
            "`mean` must be a vector, and `cov` a number, a vector as long or a matrix as wide, "
            f"but their shapes are {center.shape} and {matrix.shape}. For a batch of "
            "distributions, use ag.func.vmap."
        )
    return center, matrix if matrix.ndim == 2 else matrix * np.eye(size)


def _factor(cov: Array) -> Array:
    try:
        return np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            "`cov` is not positive definite. Add a little to its diagonal, or pass "
            "allow_singular=True if it has a lower rank on purpose."
        ) from None


def _log_determinant(factor: Array) -> Array:
    return 2 * np.sum(np.log(np.diagonal(factor)))


def _of_full_rank(offsets: Array, cov: Array) -> Array:
    factor = _factor(cov)
    whitened = triangular_solved(factor, offsets.T, True)
    return -(len(cov) * _LOG_TAU + _log_determinant(factor) + np.sum(whitened**2, axis=0)) / 2


def _spectrum(cov: Array) -> tuple[Array, Array, Array]:
    """The rank, the logarithm of the pseudo-determinant, and the largest eigenvalue."""
    eigenvalues = np.linalg.eigvalsh(cov)
    largest = np.max(plain(eigenvalues))
    negative = plain(eigenvalues) < -_RANK_CUTOFF * largest
    refuse(negative, ValueError, "`cov` has a negative eigenvalue, so it is no covariance matrix.")
    kept = plain(eigenvalues) > _RANK_CUTOFF * largest
    return np.sum(kept), np.sum(np.log(np.where(kept, eigenvalues, 1))), largest


def _on_subspace(offsets: Array, cov: Array) -> Array:
    cov = _symmetric(cov)
    rank, log_determinant, largest = _spectrum(cov)
    weighted = offsets @ np.linalg.pinv(cov, _RANK_CUTOFF)
    log_density = -(rank * _LOG_TAU + log_determinant + np.sum(weighted * offsets, axis=1)) / 2
    distance = np.linalg.norm(plain(offsets) - plain(weighted) @ plain(cov), axis=1)
    outside = (rank < len(cov)) & (distance >= _SUPPORT_MARGIN * _RANK_CUTOFF * largest)
    return np.where(outside, -np.inf, log_density)


def _dirichlet_rule_alpha(g: Array, x: Array, alpha: Array) -> Array:
    scores = np.log(x) - (special.psi(alpha) - special.psi(np.sum(alpha)))[:, None]
    return np.sum(repair_zeros(g, scores * g), axis=1)


_dirichlet = primitive(
    "dirichlet.logpdf",
    lambda x, alpha: np.reshape(stats.dirichlet.logpdf(x, alpha), x.shape[1]),
    lambda g, x, alpha: ratio((alpha[:, None] - 1) * g, x),
    _dirichlet_rule_alpha,
    cost=20,
)


class Dirichlet(Distribution):
    """The Dirichlet distribution. The first axis of a point holds its components."""

    methods = ("pdf", "logpdf")

    @implements()
    def logpdf(self, x: Operand, alpha: Operand) -> Array:
        """The logarithm of the density. The last component of `x` may be left out."""
        points, weights = real(x), real(alpha)
        if weights.ndim != 1 or not points.ndim or len(weights) - len(points) not in (0, 1):
            raise ValueError(
                "`alpha` must be a vector, and the first axis of `x` as long or one shorter, but "
                f"their shapes are {weights.shape} and {points.shape}."
            )
        if len(points) < len(weights):
            points = np.concatenate([points, 1 - np.sum(points, axis=0, keepdims=True)])
        columns = points.reshape(len(points), -1)
        return _squeezed(_dirichlet(columns, weights).reshape(points.shape[1:]))

    @implements()
    def pdf(self, x: Operand, alpha: Operand) -> Array:
        """The density."""
        return np.exp(self.logpdf(x, alpha))


multivariate_normal = MultivariateNormal(
    "multivariate_normal", (), {"mean": None, "cov": 1, "allow_singular": False}
)
dirichlet = Dirichlet("dirichlet", ["alpha"], {})
