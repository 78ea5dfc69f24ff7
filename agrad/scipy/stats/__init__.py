"""`scipy.stats`' distributions, differentiable. Like SciPy's, they compute in float64.

>>> scale = ag.tensor(2.0, requires_grad=True)
>>> ag.scipy.stats.norm(0, scale).logpdf(4.0).backward_sync()
>>> scale.grad.item()
1.5
"""

from agrad.scipy.stats.continuous import beta, chi2, expon, gamma, laplace, lognorm, norm, t
from agrad.scipy.stats.discrete import bernoulli, binom, nbinom, poisson
from agrad.scipy.stats.multivariate import dirichlet, multivariate_normal

__all__ = [
    "bernoulli",
    "beta",
    "binom",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "laplace",
    "lognorm",
    "multivariate_normal",
    "nbinom",
    "norm",
    "poisson",
    "t",
]
