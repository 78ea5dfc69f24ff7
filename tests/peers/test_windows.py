"""Convolution and pooling of random geometry against PyTorch's, with and without the kernels."""

from types import SimpleNamespace

import numpy as np
import pytest

import agrad as ag
from agrad import native

pytestmark = pytest.mark.peers


def random_call(name, rng):
    """The operands' shapes, and the other arguments."""
    kernel, stride, dilation, image = (tuple(rng.integers(1, n, 2).tolist()) for n in (5, 6, 4, 13))
    padding, extra = (tuple(rng.integers(0, n, 2).tolist()) for n in (3, 2))
    batch, groups, inputs, outputs = rng.integers(1, [4, 4, 3, 3]).tolist()
    x, bias = (batch, groups * inputs, *image), (groups * outputs,)
    if name == "conv2d":
        return [x, (*bias, inputs, *kernel), bias], (stride, padding, dilation, groups)
    if name == "conv_transpose2d":
        return [x, (x[1], outputs, *kernel), bias], (stride, padding, extra, groups, dilation)
    return [x], (kernel, stride, extra, dilation, inputs == 1)


@pytest.mark.parametrize("heavy", [0, np.inf], ids=["kernels", "numpy"])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "max_pool2d"])
def test_values_gradients_ties_and_refusals_agree(name, heavy, monkeypatch):
    import torch

    monkeypatch.setattr(native, "costs", SimpleNamespace(HEAVY=heavy))
    rng, compared = np.random.default_rng(0), 0
    options = {"ties": "first"} if name == "max_pool2d" else {}
    for _ in range(200):
        shapes, args = random_call(name, rng)
        arrays = [rng.integers(-3, 4, shape).astype(float) for shape in shapes]  # exact, with ties
        ours = [ag.tensor(x, np.float32, requires_grad=True) for x in arrays]
        theirs = [torch.tensor(x, requires_grad=True) for x in arrays]
        try:
            expected = getattr(torch.nn.functional, name)(*theirs, *args)
        except RuntimeError:
            with pytest.raises(ValueError, match="padding"):
                getattr(ag.nn.functional, name)(*ours, *args, **options)
            continue
        if not (expected.numel() and expected.isfinite().all()):  # a window of padding alone
            continue
        out = getattr(ag.nn.functional, name)(*ours, *args, **options)
        g = rng.integers(-3, 4, out.shape).astype(float)
        wanted = [expected.detach(), *torch.autograd.grad(expected, theirs, torch.tensor(g))]
        assert [x.tolist() for x in (out, *ag.grad_sync(out, ours, g))] == [
            x.tolist() for x in wanted
        ]
        compared += 1
    assert compared > 50
