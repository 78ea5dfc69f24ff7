"""Fourier transforms against the matrices that they stand for."""

import itertools

import numpy as np
import pytest

import agrad as ag


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("norm", [None, "backward", "ortho", "forward"])
def test_the_gradient_is_the_adjoint_for_every_length(name, norm):
    transform, rng = getattr(np.fft, name), np.random.default_rng(0)
    for length, n in itertools.product([2, 4, 5], [None, 1, 2, 3, 8, 9]):
        matrix = transform(np.eye(length), n, norm=norm)
        g = rng.standard_normal(matrix.shape[1]).astype(matrix.dtype)
        g = g + 1j * g[::-1] if g.dtype.kind == "c" else g
        x = ag.tensor(np.ones(length), requires_grad=True)
        transform(x, n, norm=norm).backward_sync(g)
        np.testing.assert_allclose(x.grad.numpy(), (matrix.conj() @ g).real, atol=1e-12)


def test_lengths_and_axes_must_pair_up():
    with pytest.raises(ValueError, match="one length for each"):
        np.fft.fft2(ag.tensor(np.ones((2, 2))), s=(2,))


def test_a_transform_over_no_axes_gives_another_tensor():
    x = ag.tensor([1.0, 2.0])
    out = np.fft.fftn(x, axes=())
    assert out is not x
    assert out.numpy().tolist() == [1, 2]
