"""Values, gradients and second derivatives against PyTorch's, op by op and in random programs."""

import operator
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special

import agrad as ag

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.peers


class Case(NamedTuple):
    """`call(xp, *args)` runs with `xp` as NumPy and as PyTorch, unless `theirs` spells it anew."""

    call: object
    shapes: list
    theirs: object = None
    complex: bool = True


def named(path, shapes, *args, alias=None, complex=True, **kwargs):
    """One function that the two libraries call alike."""

    def call(xp, *arrays):
        name = alias if alias and xp is torch else path
        return operator.attrgetter(name)(xp)(*arrays, *args, **kwargs)

    return Case(call, shapes, complex=complex)


def of_special(name, into_domain=lambda xp, x: x, arguments=1):
    def call(xp, *arrays):
        function = getattr(torch.special if xp is torch else special, name)
        return function(*(into_domain(xp, x) for x in arrays))

    return Case(call, [(3, 2)] * arguments, complex=False)


def unit(xp, x):
    return 1 / (1 + xp.exp(-x))


def adjoint(a):
    return a.conj().mT


def definite(a):
    return a @ adjoint(a)


def polar(xp, a):
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return u @ vh, s


def root(xp, a):
    w, v = xp.linalg.eigh(definite(a))
    return (v * xp.sqrt(w)[..., None, :]) @ adjoint(v)


def exponential(xp, a):
    w, v = xp.linalg.eig(a)
    return (v * xp.exp(w)[..., None, :]) @ xp.linalg.inv(v) + 0j


ONE, PAIR, SQUARES = [(2, 3, 4)], [(2, 1, 4), (3, 1)], [(2, 3, 3)]
ANALYTIC = "exp expm1 square reciprocal abs sin cos tan sinh cosh tanh arctan arcsinh sinc"
IN_UNIT = "sqrt log log2 log10 log1p arcsin arccos arctanh"
CASES = {
    **{name: named(name, ONE) for name in ANALYTIC.split()},
    **{
        name: Case(lambda xp, x, name=name: getattr(xp, name)(unit(xp, x)), ONE)
        for name in IN_UNIT.split()
    },
    **{name: named(name, PAIR) for name in ("add", "subtract", "multiply", "divide")},
    **{
        name: named(name, PAIR, complex=False)
        for name in ("hypot", "arctan2", "maximum", "fmin", "logaddexp", "remainder", "copysign")
    },
    "angle": Case(lambda xp, x: xp.angle(x + 1j), ONE),
    "power": Case(lambda xp, x, y: unit(xp, x) ** y, PAIR),
    **{name: of_special(name) for name in ("expit", "erf", "erfcx", "log_ndtr", "i0", "i1")},
    **{name: of_special(name, unit) for name in ("logit", "erfinv", "ndtri", "entr", "gammaln")},
    **{name: of_special(name, unit, 2) for name in ("xlogy", "xlog1py")},
    **{
        name: Case(
            lambda xp, x, name=name: getattr((torch if xp is torch else ag).special, name)(x, 1),
            ONE,
            complex=False,
        )
        for name in ("logsumexp", "softmax", "log_softmax")
    },
    **{name: named(name, ONE, axis=(-1, 0), keepdims=True) for name in ("sum", "mean")},
    **{name: named(name, ONE, axis=(0, 2), correction=1) for name in ("var", "std")},
    **{name: named(name, ONE, axis=(1, 2), complex=False) for name in ("amax", "amin")},
    **{name: named(name, ONE, axis=-2) for name in ("prod", "cumsum", "cumprod", "diff")},
    "prod with zeros": Case(lambda xp, x: xp.prod(x * (x > -0.5), 1), ONE, complex=False),
    "sort": Case(lambda xp, x: np.sort(x, 1), ONE, lambda x: x.sort(1).values, complex=False),
    "quantile": named("quantile", ONE, 0.3, 2, complex=False),
    "gradient": named("gradient", [(4, 5)], edge_order=2),
    "trapezoid": named("trapezoid", [(3, 4), (4,)], complex=False),
    **{name: named(name, [(3, 6)]) for name in ("cov", "corrcoef", "trace", "tril", "diag")},
    "roll": named("roll", ONE, (1, -2), (0, 2)),
    "rot90": named("rot90", ONE, 3, (2, 0)),
    "tile": named("tile", ONE, (2, 1, 1, 2)),
    "repeat": named("repeat", ONE, 2, 1, alias="repeat_interleave"),
    "matmul": named("matmul", [(2, 1, 3, 4), (5, 4, 2)]),
    "kron": named("kron", [(2, 3), (3, 2)]),
    "inner": named("inner", [(2, 3, 4), (5, 4)]),
    "vdot": named("vdot", [(4,), (4,)]),
    "tensordot": named("tensordot", [(2, 3, 4), (4, 3)], ([2, 1], [0, 1])),
    **{
        subscripts: Case(
            lambda xp, *args, subscripts=subscripts: xp.einsum(subscripts, *args), shapes
        )
        for subscripts, shapes in {
            "...ii->...i": SQUARES,
            "bij,jk,bk": [(2, 3, 4), (4, 5), (2, 5)],
            "i...,...j->j...": [(2, 1, 3), (4, 3, 5)],
        }.items()
    },
    **{name: named(f"linalg.{name}", SQUARES) for name in ("det", "slogdet", "inv", "cond")},
    **{name: named(f"linalg.{name}", ONE) for name in ("pinv", "svdvals", "qr")},
    **{
        f"norm {order}": named("linalg.norm", ONE, order, (2, 0))
        for order in ("fro", "nuc", 1, -2, np.inf)
    },
    **{f"vector norm {order}": named("linalg.norm", ONE, order, 1) for order in (0.5, 3, -1)},
    "cross": named("linalg.cross", [(2, 3), (2, 3)]),
    "solve": named("linalg.solve", [(2, 3, 3), (1, 3, 4)]),
    "matrix_power": named("linalg.matrix_power", SQUARES, -3),
    "cholesky": Case(lambda xp, a: xp.linalg.cholesky(definite(a)), ONE),
    "eigh": Case(root, ONE),
    "eig": Case(exponential, SQUARES),
    "svd": Case(polar, ONE),
    **{
        f"{name} {n} {norm}": named(f"fft.{name}", ONE, n, 1, norm, complex=name != "rfft")
        for name in ("fft", "ifft", "rfft", "irfft", "hfft")
        for n, norm in ((2, None), (5, "ortho"), (8, "forward"))
    },
    **{
        name: named(f"fft.{name}", ONE, (5, 2), (2, 0), complex=name != "rfftn")
        for name in ("fftn", "rfftn", "irfftn")
    },
}


def noise(rng, shape, is_complex):
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if is_complex else 0.0)


def derivatives(function, arrays, make, grad):
    """The results, the gradient of a loss of them, and a Hessian product, as plain arrays."""
    rng, leaves = np.random.default_rng(1), [make(x, requires_grad=True) for x in arrays]

    def mixed(values):
        weighted = [x * make(noise(rng, tuple(x.shape), "complex" in str(x.dtype))) for x in values]
        return sum((x.real + 0.1 * x.real**2).sum() for x in weighted)

    results = function(*leaves)
    results = list(results) if isinstance(results, list | tuple) else [results]
    loss = mixed(results)
    unrecorded = grad(loss, leaves, retain_graph=True)
    first = grad(loss, leaves, create_graph=True)
    second = grad(mixed(first), leaves)
    return [np.array(x.tolist()) for x in (*results, *unrecorded, *first, *second)]


def compare(ours, theirs, arrays):
    found = derivatives(ours, arrays, ag.tensor, ag.grad_sync)
    expected = derivatives(theirs, arrays, torch.tensor, torch.autograd.grad)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, 1e-7, 1e-9 * abs(b).max(initial=1), equal_nan=False)


@pytest.mark.parametrize(
    ("name", "is_complex"),
    [(name, flag) for name, case in CASES.items() for flag in {False, case.complex}],
)
def test_an_op_agrees_with_pytorch_to_second_order(name, is_complex):
    case, rng = CASES[name], np.random.default_rng(0)
    compare(
        lambda *args: case.call(np, *args),
        case.theirs or (lambda *args: case.call(torch, *args)),
        [noise(rng, shape, is_complex) for shape in case.shapes],
    )


def written(x, key, value):
    out = x * 1
    out[key] = value
    return out


def accumulated(x, y):
    out = x * 1
    out += y
    out[1:] -= x[:-1]
    row = out[0]
    row += y[-1]
    return out


def picks(x):
    return [i * i % len(x) for i in range(len(x))]


# Each takes two square matrices to a third. Many pass gradients on as views, or as they came.
STEPS = [
    lambda xp, x, y: x + y,
    lambda xp, x, y: x - y[0],
    lambda xp, x, y: xp.tanh(x * y),
    lambda xp, x, y: x.T + y.sum(0, keepdims=True) / len(y),
    lambda xp, x, y: x @ y.T / len(x),
    lambda xp, x, y: xp.where(y > 0.1, x, y),
    lambda xp, x, y: xp.maximum(x, y[:, :1] + 0.1),
    lambda xp, x, y: x.T.reshape(-1).reshape(y.shape) + y.mean(),
    lambda xp, x, y: xp.concatenate([x[:1], y[1:]]),
    lambda xp, x, y: xp.stack([x, y, x]).mean(0),
    lambda xp, x, y: xp.broadcast_to(x[1], y.shape),
    lambda xp, x, y: x[picks(x)] + y[:, picks(x)],
    lambda xp, x, y: written(x, (slice(None), 1), y[0]),
    lambda xp, x, y: written(x, y > 0.1, y[y > 0.1]),
    lambda xp, x, y: accumulated(x, y),
    lambda xp, x, y: xp.diag(xp.diag(x)) + xp.tril(y),
    lambda xp, x, y: xp.cumsum(xp.flip(x, (0,)), 1) / len(x),
    lambda xp, x, y: x / xp.sqrt(1 + xp.var(y, axis=1, correction=0, keepdims=True)),
]


@pytest.mark.parametrize(("size", "seed"), [(n, seed) for n in (3, 70) for seed in range(40)])
def test_a_random_program_agrees_with_pytorch_to_second_order(size, seed):
    def program(xp, *values):
        rng, values = np.random.default_rng(seed), list(values)
        for step in rng.choice(STEPS, 12):
            values.append(step(xp, values[-1], values[rng.integers(len(values))]))
        return values[::2] + values[1:2]

    rng = np.random.default_rng(seed)
    arrays = [noise(rng, (size, size), False) for _ in range(2)]
    compare(lambda *args: program(np, *args), lambda *args: program(torch, *args), arrays)
