"""One row tries several methods of a distribution, to keep the table quick."""

import numpy as np

from tests.ops.rows.linalg import regular
from tests.ops.table import Arg, Row

X, LOC, SCALE = Arg((2, 3), 0.5, 1), Arg((3,), -0.2, 0.2), Arg((2, 1), 1.5, 2)
SHAPE, CHANCE = Arg((3,), 1.5, 4), Arg((2, 1), 0.2, 0.8)
COUNTS = np.array([0, 1, 4])
TAILS = ["cdf", "logcdf", "sf", "logsf"]
SHAPE_COUNTS = {"norm": 0, "expon": 0, "laplace": 0, "t": 1, "gamma": 1, "chi2": 1, "beta": 2}


def row(name, methods, *args, arguments=lambda *args: args, label=""):
    return Row(
        f"scipy.stats.{name} {' '.join(methods)} {label}",
        *args,
        call=lambda dist, *args: [getattr(dist, m)(*arguments(*args)) for m in methods],
        dispatches=False,
    )


def double(x):
    return x.astype(np.float64)


def continuous(name, shapes):
    def with_constant_shapes(x, loc, scale):
        return x, *[2.5, 1.5][:shapes], loc, scale

    return [
        row(name, ["pdf", "logpdf"], X, *[SHAPE] * shapes, LOC, SCALE),
        row(name, TAILS, X, LOC, SCALE, arguments=with_constant_shapes),
        row(
            name,
            ["ppf", "isf"],
            CHANCE,
            LOC,
            LOC,
            arguments=lambda q, loc, s: with_constant_shapes(double(q), loc, s + 2),
        ),
    ]


def on_simplex(x):
    return double(x) / np.sum(double(x), axis=0)


def normal(x, mean, a):
    return x, mean, a @ a.T


ROWS = [
    *(row for name, shapes in SHAPE_COUNTS.items() for row in continuous(name, shapes)),
    row("lognorm", ["pdf", "logpdf", *TAILS], X, SHAPE, LOC, SCALE),
    row(
        "lognorm", ["ppf", "isf"], CHANCE, Arg((3,), 0.5, 1), arguments=lambda q, s: (double(q), s)
    ),
    row("laplace", ["pdf", "logpdf", *TAILS], Arg((3,), -3, -1), label="on the left"),
    row("poisson", ["pmf", "logpmf", *TAILS], SCALE, arguments=lambda mu: (COUNTS + 1, mu, 1)),
    row(
        "bernoulli", ["pmf", "logpmf", "cdf", "sf"], CHANCE, arguments=lambda p: ([0, 1], double(p))
    ),
    row("bernoulli", ["logcdf", "logsf"], CHANCE, arguments=lambda p: (0.5, double(p))),
    row("binom", ["pmf", "logpmf", *TAILS], CHANCE, arguments=lambda p: (COUNTS, 6, double(p))),
    row("nbinom", ["pmf", "logpmf"], SHAPE, CHANCE, arguments=lambda n, p: (COUNTS, n, double(p))),
    row("nbinom", TAILS, CHANCE, arguments=lambda p: (COUNTS + 0.5, 2.5, double(p))),
    row(
        "dirichlet",
        ["pdf", "logpdf"],
        X,
        Arg((2,), 1, 3),
        arguments=lambda x, a: (on_simplex(x), double(a)),
    ),
    row(
        "dirichlet",
        ["logpdf"],
        Arg((2,), 0.1, 0.4),
        SHAPE,
        arguments=lambda x, a: (double(x), double(a)),
        label="short",
    ),
    row("multivariate_normal", ["pdf", "logpdf"], (2, 2, 3), (3,), regular(3, 3), arguments=normal),
    row("multivariate_normal", ["logpdf"], (3,), (3,), SHAPE, label="diagonal"),
    row("multivariate_normal", ["logpdf"], (3,), (), Arg((), 1, 2), label="of one component"),
    row("multivariate_normal", ["cdf", "logcdf"], (2, 2), (2,), regular(2, 2), arguments=normal),
    row("multivariate_normal", ["entropy"], regular(3, 3), arguments=lambda a: (None, a @ a.T)),
    row(
        "multivariate_normal",
        ["logpdf"],
        (2,),
        regular(3, 2),
        arguments=lambda z, a: (double(a) @ z, None, double(a) @ a.T, True),
        label="singular",
    ),
]
