import numpy as np

from tests.ops.table import Row


def row(name, *shapes, **options):
    label = " ".join([name, *map(str, shapes), *(f"{k}={v}" for k, v in options.items())])
    return Row(f"numpy.{label}", *shapes, call=lambda f, *args: f(*args, **options), complex=True)


def einsum(subscripts, *shapes, **options):
    return Row(
        f"numpy.einsum {subscripts} {options or ''}",
        *shapes,
        call=lambda f, *args: f(subscripts, *args, **options),
        complex=True,
    )


ROWS = [
    row("matmul", (2, 3), (3, 4)),
    row("matmul", (3,), (3,)),
    row("matmul", (3,), (3, 2)),
    row("matmul", (3,), (2, 3, 4)),
    row("matmul", (2, 4, 3), (3,)),
    row("matmul", (2, 4, 3), (3, 2)),
    row("matmul", (4, 3), (2, 3, 4)),
    row("matmul", (4, 3), (2, 3, 1)),
    row("matmul", (2, 1, 2, 3), (3, 3, 2)),
    row("matmul", (3, 1), (1, 1)),
    row("matmul", (2, 2, 0), (0, 3)),
    Row("numpy.matmul transposed", (3, 2), (2, 4, 3), call=lambda f, x, y: f(x.T, y.mT)),
    row("dot", (), (2, 3)),
    row("dot", (2, 3), (3,)),
    row("dot", (2, 2, 3), (4, 3, 2)),
    row("inner", (2, 3), (4, 3)),
    row("inner", (2, 3), (2, 2, 3)),
    row("outer", (2, 2), (3,)),
    row("tensordot", (2, 3, 4), (3, 4, 2)),
    row("tensordot", (2,), (3,), axes=0),
    row("tensordot", (2, 3, 4), (4, 3, 2), axes=([0, -1], [2, 0])),
    row("vdot", (2, 3), (3, 2)),
    row("vecdot", (2, 1, 3), (4, 3)),
    row("vecdot", (3,), (3, 2), axis=0, keepdims=True),
    row("matvec", (2, 4, 3), (3,)),
    row("matvec", (4, 3), (2, 3)),
    row("vecmat", (2, 3), (2, 3, 4)),
    row("kron", (2, 3), (2, 1, 2)),
    row("cross", (2, 3), (3,)),
    row("cross", (3, 2), (2, 3), axisa=0, axisc=0),
    row("trace", (3, 4)),
    row("trace", (3, 2, 4), offset=-1, axis1=-1, axis2=0),
    einsum("ij,jk", (2, 3), (3, 4)),
    einsum("ba,aB", (2, 3), (3, 4)),
    einsum("iji->j", (3, 2, 3)),
    einsum("iii,i->i", (2, 2, 2), (2,)),
    einsum("...ij, ...jk -> ...ki", (2, 1, 2, 3), (3, 3, 2)),
    einsum("i...,i", (3, 2), (1,)),
    einsum("ij,kj->ijk", (2, 1), (4, 3)),
    einsum(",ij->", (), (2, 3)),
    einsum("bi,ij,bj->b", (2, 3), (3, 4), (2, 4)),
    einsum("ij,jk,kl", (2, 3), (3, 4), (4, 2), optimize="optimal"),
    einsum("ij,jk,kl", (2, 3), (3, 4), (4, 2), optimize=["einsum_path", (1, 2), (0, 1)]),
    Row(
        "numpy.einsum sublists",
        (2, 2, 3),
        (3, 4),
        call=lambda f, x, y: f(x, [..., 30, 1], y, [1, 0]),
    ),
    Row(
        "numpy.einsum constant", (2, 3), call=lambda f, x: f(x, [0, 1], np.eye(3) > 0, [1, 2], [2])
    ),
]
