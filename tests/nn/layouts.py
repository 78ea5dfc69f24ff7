"""The ways in which the same numbers can lie in memory."""

import numpy as np

import agrad as ag
from agrad.graph.value import wrap
from tests.nn.cases import functionals


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


LAYOUTS = {
    "swapped-bytes": lambda x: x.astype(x.dtype.newbyteorder()),
    "by-columns": lambda x: np.array(x, order="F"),
    "strided": lambda x: np.stack([x, x], -1)[..., 0],
    "unaligned": unaligned,
}


def assert_layout_is_ignored(case, layout):
    """Lay out the operands, the constants and the incoming gradient alike."""

    def results(laid_out):
        leaves = [wrap(laid_out(x)) for x in case.floats]  # `ag.tensor` would copy
        for leaf in leaves:
            leaf.requires_grad = True
        out = case.call(functionals(case), *leaves, *map(laid_out, case.constants))
        g = np.asarray(np.random.default_rng(0).standard_normal(out.shape), out.dtype.char)
        return [x.numpy() for x in (out, *ag.grad_sync(out, leaves, wrap(laid_out(g))))]

    for ours, expected in zip(results(LAYOUTS[layout]), results(np.copy), strict=True):
        assert ours.dtype.char == expected.dtype.char
        steps = 1 if expected.dtype == np.float16 else 30  # half precision is computed in single
        tolerance = steps * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=1)
        np.testing.assert_allclose(ours, expected, 0, tolerance, equal_nan=False)
