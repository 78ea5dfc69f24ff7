import numpy as np

from tests.ops.table import Arg, Row


def regular(*shape):
    return Arg(shape, -1, 1, then=lambda a: a + 3 * np.eye(*shape[-2:]))


def adjoint(x):
    return np.conjugate(x).swapaxes(-1, -2)


def row(label, *args, on=lambda x: x, then=lambda out: out, **options):
    """`on` makes the first operand, and `then` takes from the result what is not arbitrary."""
    return Row(
        f"numpy.linalg.{label} {options or ''}",
        *args,
        call=lambda f, x, *rest: then(f(on(x), *rest, **options)),
        complex=True,
    )


def hermitian(x):
    return x + adjoint(x)


def low_rank(x):
    return x[:, :2] @ x[:2]


def eigenpairs(out):
    return out.eigenvalues, abs(out.eigenvectors) ** 2


def triplets(out):
    rank = out.S.shape[-1]
    u, vh = out.U[..., :rank], out.Vh[..., :rank, :]
    return out.S, u @ vh, abs(u) ** 2, abs(vh) ** 2


def complement(q):
    return q[:, 2:] @ adjoint(q[:, 2:])


ROWS = [
    row("norm", (2, 3, 2)),
    *(row("norm", (2, 4), ord=p, axis=1) for p in [None, 0, 1, 3, 0.5, -2, np.inf, -np.inf]),
    *(
        row("norm", (3, 2, 4), ord=p, axis=(2, 0), keepdims=True)
        for p in ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]
    ),
    row("vector_norm", (2, 3)),
    row("vector_norm", (2, 3, 2), axis=(0, -1), ord=3, keepdims=True),
    row("matrix_norm", (2, 3, 2)),
    row("cond", regular(3, 3)),
    row("cond", regular(2, 3, 3), p=1),
    row("det", (2, 3, 3)),
    row("slogdet", regular(2, 3, 3)),
    row("inv", regular(2, 3, 3)),
    row("solve vector", regular(2, 3, 3), (3,)),
    row("solve broadcast", regular(3, 3), (2, 3, 2)),
    row("tensorinv", regular(4, 4), on=lambda x: x.reshape(4, 2, 2), ind=1),
    row("tensorsolve", regular(4, 4), (4,), on=lambda x: x.reshape(2, 2, 4), axes=(1, 0)),
    *(row("matrix_power", regular(2, 2, 2), on=lambda x: x / 3, n=n) for n in [0, 1, 5, -2]),
    row("pinv tall", regular(2, 4, 2)),
    row("pinv wide", regular(2, 4)),
    row("pinv deficient", regular(4, 3), on=low_rank, rtol=1e-5),
    row("pinv truncated", regular(4, 3), on=lambda x: x * np.float32([1, 1, 0.1]), rcond=0.3),
    row("pinv", regular(3, 3), on=hermitian, hermitian=True),
    row("lstsq tall", regular(4, 2), (4,)),
    row("lstsq wide", regular(2, 4), (2, 3)),
    row("lstsq truncated", regular(4, 2), (4, 2), on=lambda x: x * np.float32([1, 0.1]), rcond=0.3),
    row("cholesky", regular(2, 3, 3), on=hermitian),
    row("cholesky triangle", regular(3, 3)),
    row("cholesky triangle", regular(3, 3), upper=True),
    row("qr tall", (2, 4, 2)),
    row("qr wide", (2, 4)),
    row("qr", (3, 2), mode="r"),
    row("qr", (4, 2), then=lambda out: (out.Q[:, :2], complement(out.Q), out.R), mode="complete"),
    row("eigh", (2, 3, 3), on=hermitian, then=eigenpairs),
    row("eigh triangle", (3, 3), then=eigenpairs, UPLO="U"),
    row("eigvalsh", (2, 3, 3), on=hermitian),
    row("eigvalsh triangle", (3, 3)),
    row("eig", (2, 3, 3), then=eigenpairs),
    row("eigvals", (2, 3, 3)),
    row("svd tall", (2, 4, 2), then=triplets, full_matrices=False),
    row("svd wide", (2, 4), then=triplets),
    row("svd square", (3, 3), then=triplets),
    row("svd null space", (2, 4), then=lambda out: complement(adjoint(out.Vh))),
    row("svd", (3, 3), on=hermitian, then=triplets, hermitian=True),
    row("svd", (3, 2), compute_uv=False),
    row("svdvals", (2, 2, 3)),
    Row("numpy.linalg.multi_dot", (2,), (2, 4), (4, 1), (1, 3), call=lambda f, *xs: f(xs)),
    Row("numpy.linalg.multi_dot vectors", (2,), (2, 3), (3,), call=lambda f, *xs: f(xs)),
    row("matmul", (2, 3), (3,)),
    row("outer", (2,), (3,)),
    row("cross", (3, 2), (3, 1), axis=0),
    row("tensordot", (2, 3), (3, 2), axes=1),
    row("vecdot", (3, 2), (3, 2), axis=0),
    row("trace", (2, 3, 3), offset=1),
    row("diagonal", (2, 3, 3), offset=-1),
    row("matrix_transpose", (2, 3, 4)),
]
