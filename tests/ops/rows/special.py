import numpy as np

from tests.ops.table import Arg, Row

POSITIVE = Arg((2, 3), 0.4, 3)
UNIT = Arg((2, 3), 0.1, 0.9)
SIGNS = np.array([1, -1, 1], np.int8)


def rows(names, *args, **options):
    """Names are separated by commas, and each may have a label."""
    return [Row(f"scipy.special.{name}", *args, **options) for name in names.split(", ")]


def after(*constants):
    return lambda f, x: f(*constants, x)


def with_options(**options):
    return lambda f, x: f(x, **options)


ROWS = [
    *rows("expit, log_expit", (2, 3), broadcasts=True),
    *rows("logit, erfinv, erfcinv, ndtri, entr", UNIT),
    *rows("erf, erfc, ndtr, expm1", (2, 3), complex=True),
    *rows("erfcx, log_ndtr", Arg((2, 3), -1, 2), complex=True, broadcasts=True),
    *rows("erfcx far out", Arg((2, 3), 3, 12), complex=True),
    *rows("log_ndtr far out", Arg((2, 3), -12, -4)),
    *rows("log1p", POSITIVE, complex=True),
    *rows("xlogy, xlog1py", (3,), POSITIVE, complex=True, broadcasts=True),
    *rows("rel_entr, kl_div, beta, betaln", Arg((3,), 0.4, 3), POSITIVE, broadcasts=True),
    *rows("gamma, gammaln, loggamma, digamma", POSITIVE),
    *rows("gamma below 0, gammaln below 0, digamma below 0", Arg((2, 3), -1.8, -1.2)),
    *rows("rgamma", Arg((2, 3), -3, 3), broadcasts=True),
    *rows("polygamma", POSITIVE, call=after([0, 1, 2]), dispatches=False),
    *rows("multigammaln", Arg((2, 3), 1.5, 4), call=with_options(d=3), dispatches=False),
    *rows("gammainc, gammaincc", POSITIVE, call=after(np.array([0.5, 1, 3.5]))),
    *rows("betainc, betaincc", UNIT, call=after(np.array([0.5, 1, 3.5]), 2)),
    *rows("j0, j1, i0, i1, i0e, i1e", (2, 3)),
    *rows("y0, y1, k0, k1", POSITIVE),
    *rows("yn", Arg((2, 3), 1, 4), call=after(np.array([0, 1, 2], np.uint8))),
    *rows("jv, yv, iv, ive, kv", POSITIVE, call=after(np.array([0, 0.5, 2])), complex=True),
    *rows("jv below 0, iv below 0, ive below 0", (2, 3), call=after(1), complex=True),
    *rows("logsumexp, softmax, log_softmax", (2, 3), dispatches=False, any_shape=True),
    *rows(
        "logsumexp by row, softmax by row, log_softmax by row",
        (2, 3),
        call=with_options(axis=-1),
        dispatches=False,
        complex=True,
    ),
    *rows(
        "logsumexp over two axes, softmax over two axes, log_softmax over two axes",
        (2, 3, 2),
        call=with_options(axis=(0, -1)),
        dispatches=False,
    ),
    *rows("logsumexp keepdims", (2, 3), call=with_options(axis=0, keepdims=True), dispatches=False),
    *rows("logsumexp times a number", (2, 3), call=with_options(b=0.5), dispatches=False),
    *rows(
        "logsumexp with weights",
        (3,),
        POSITIVE,
        call=lambda f, a, b: f(a, 0, b),
        dispatches=False,
        complex=True,
    ),
    *rows(
        "logsumexp with signs",
        (2, 3),
        Arg((3,), 0.5, 2),
        call=lambda f, a, b: f(a, 1, b * SIGNS, return_sign=True),
        dispatches=False,
        complex=True,
    ),
]
