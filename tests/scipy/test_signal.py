"""Every mode of the convolutions, for odd, even, single and oversized kernels."""

import itertools

import numpy as np
import pytest
import scipy.signal

import agrad as ag
from agrad.scipy import signal
from tests.ops.derivatives import assert_close, leaf

SHAPES = [(1, 1), (1, 4), (2, 2), (3, 2), (4, 5)]
CALLS = [
    ("convolve", {}),
    ("correlate", {"method": "fft"}),
    ("fftconvolve", {}),
    ("fftconvolve", {"axes": 1}),
    ("convolve2d", {"fillvalue": 2.0}),
    ("convolve2d", {"boundary": "symm"}),
    ("correlate2d", {"boundary": "wrap"}),
]


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(("name", "options"), CALLS, ids=str)
def test_values_gradients_and_refusals_are_scipys(name, options, mode):
    rng = np.random.default_rng(0)
    ours, theirs = (getattr(module, name) for module in (signal, scipy.signal))
    for shapes in itertools.product(SHAPES, repeat=2):
        a, b, da, db = (rng.normal(size=shape) for shape in shapes * 2)
        tensors = leaf(a), leaf(b)
        try:
            expected = theirs(a, b, mode, **options)
        except ValueError:
            with pytest.raises(ValueError, match="shapes"):
                ours(*tensors, mode, **options)
            continue
        out, g = ours(*tensors, mode, **options), rng.normal(size=expected.shape)
        np.testing.assert_allclose(out.numpy(), expected, atol=1e-12, strict=True)
        ga, gb = ag.grad_sync(out, tensors, g)
        # A central difference is exact for a function that is linear in each operand.
        ahead, behind = (theirs(a + s * da, b + s * db, mode, **options) for s in (1, -1))
        assert_close(
            (np.sum(ga * da) + np.sum(gb * db)).item(), np.sum(g * (ahead - behind)) / 2, 1e-9
        )


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(("name", "options"), [x for x in CALLS if "corr" in x[0]], ids=str)
def test_the_operand_that_scipy_conjugates_is_conjugated(name, options, mode):
    rng = np.random.default_rng(0)
    for shapes in itertools.product([(2, 2), (3, 2), (4, 5)], repeat=2):
        a, b = (rng.normal(size=(*shape, 2)) @ [1, 1j] for shape in shapes)
        out = getattr(signal, name)(ag.tensor(a), ag.tensor(b), mode, **options)
        expected = getattr(scipy.signal, name)(a, b, mode, **options)
        np.testing.assert_allclose(out.numpy(), expected, atol=1e-12)
