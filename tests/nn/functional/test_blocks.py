"""Large activations on NumPy, whose blocks several workers share."""

import threading

import numpy as np
import pytest

import agrad as ag
from agrad.nn import functional as F
from agrad.nn.functional.formulas import BLOCK, blockwise
from tests.support import noise


@pytest.mark.parametrize("function", [F.relu, F.silu, F.gelu, lambda x: F.gelu(x, "tanh")])
def test_the_bits_do_not_depend_on_the_workers(function):
    x = ag.tensor(noise(0, 3 * BLOCK + 1), np.float64, requires_grad=True)
    runs = []
    for workers in (0, 4):
        ag.configure(workers=workers)
        out = function(x)
        runs.append([y.numpy().tobytes() for y in (out, *ag.grad_sync(out.sum(), [x]))])
    assert runs[0] == runs[1]


def test_a_worker_treats_floating_point_errors_as_the_caller_does():
    ag.configure(workers=2)
    both, seen = threading.Barrier(2, timeout=30), []

    def formula(x):
        both.wait()
        seen.append(np.geterr()["under"])
        return x

    with np.errstate(under="raise"):
        blockwise(formula, np.zeros(2 * BLOCK))
    assert seen == ["raise", "raise"]
