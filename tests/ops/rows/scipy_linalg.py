import numpy as np
from scipy import sparse

from tests.ops.rows.linalg import adjoint, regular
from tests.ops.table import Arg, Row

SPARSE = sparse.csr_array(np.array([[4, 0, 1], [0, 3, 0], [2, -1, 5], [0, 0, 1]], np.float32))
BANDS = Arg((4, 5), -1, 1, then=lambda ab: ab + 4 * (np.arange(4) == 1)[:, None])
STRUCTURES = ["sym", "diagonal", "tridiagonal", "lower triangular"]


def row(label, *args, call=None, **options):
    call = call or (lambda f, *args: f(*args, **options))
    name = f"scipy.linalg.{label} {options or ''}"
    return Row(name, *args, call=call, complex=True, dispatches=False)


def positive(x):
    return x @ adjoint(x)


def sparse_product(label, shape, call):
    # np.matmul itself does not take a sparse matrix with a plain array.
    def operands(f, x):
        dense = f is np.matmul and isinstance(x, np.ndarray)
        return call(f, x, SPARSE.toarray() if dense else SPARSE)

    return Row(f"numpy.matmul {label}", shape, call=operands, complex=True)


ROWS = [
    row("solve_triangular", regular(3, 3), (3,)),
    row("solve_triangular", regular(3, 3), (3, 2), lower=True, trans="T"),
    row("solve_triangular", regular(3, 3), (3, 2), trans=2, unit_diagonal=True),
    row("solve_triangular in halves", Arg((70, 70), -0.1, 0.1, lambda a: a + np.eye(70)), (70,)),
    row("cholesky", regular(3, 3), call=lambda f, a: (f(positive(a)), f(positive(a), True))),
    row("cho_factor", regular(3, 3), call=lambda f, a: np.tril(f(positive(a), lower=True)[0])),
    row("cho_solve", regular(3, 3), (3,), call=lambda f, c, b: f((c, False), b)),
    row("cho_solve lower", regular(3, 3), (3, 2), call=lambda f, c, b: f((c, True), b)),
    row("solve", regular(3, 3), (3, 2)),
    *(row("solve", regular(3, 3), (3,), assume_a=structure) for structure in STRUCTURES),
    row(
        "solve her", regular(3, 3), (3,), call=lambda f, a, b: f(a + adjoint(a), b, assume_a="her")
    ),
    row("solve pos", regular(3, 3), (3,), call=lambda f, a, b: f(positive(a), b, assume_a="pos")),
    row("solve_banded", BANDS, (5,), call=lambda f, ab, b: f((2, 1), ab, b)),
    row("solve_banded tridiagonal", BANDS, (5, 2), call=lambda f, ab, b: f((1, 1), ab[:3], b)),
    row("solve_sylvester", regular(3, 3), regular(2, 2), (3, 2)),
    row("expm", Arg((2, 3, 3), -1, 1)),
    row("sqrtm", regular(3, 3)),
    row("block_diag", (2, 3), (2,), ()),
    sparse_product("sparse on the left", (2, 3, 2), lambda f, x, s: f(s, x)),
    sparse_product("sparse times a vector", (3,), lambda f, x, s: f(s, x)),
    sparse_product("sparse on the right", (2, 4), lambda f, x, s: x @ s),
    *(
        Row(
            f"scipy.sparse.linalg.spsolve {shape}",
            shape,
            call=lambda f, b: f(SPARSE[:3], b),
            complex=True,
            dispatches=False,
        )
        for shape in [(3,), (3, 2)]
    ),
]
