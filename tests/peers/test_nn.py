"""Functionals against PyTorch's, in float64."""

import numpy as np
import pytest

import agrad as ag
from tests.nn.cases import CASES

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def assert_agree(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), 1e-10, 1e-10, strict=True)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_functional_agrees_to_second_order(case, torch):
    def derivatives(library, F, grad):
        leaves = [library.tensor(x, requires_grad=True) for x in case.floats]
        out = case.call(F, *leaves, *map(library.tensor, case.constants))
        first = grad(library.sin(out).sum(), leaves, create_graph=True)
        return [out, *first, *grad(sum(library.sin(g).sum() for g in first), leaves)]

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        theirs = derivatives(torch, torch.nn.functional, torch.autograd.grad)
    assert_agree(derivatives(ag, ag.nn.functional, ag.grad_sync), theirs)
