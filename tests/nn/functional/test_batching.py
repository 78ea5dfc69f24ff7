"""Under `vmap`, each example may have targets, indices, masks and weights of its own."""

import numpy as np
import pytest

import agrad as ag
from agrad.nn import functional as F
from agrad.nn.functional.formulas import BLOCK
from tests.nn.cases import CASES


@pytest.mark.parametrize("case", [case for case in CASES if case.constants], ids=str)
def test_values_and_per_example_gradients_equal_a_loop(case):
    count = len(case.floats)
    arguments = [*case.floats, *case.constants]

    def loss(*args):
        return np.sin(case.call(F, *args)).sum()

    def both(*args):
        return loss(*args), *ag.func.grad(loss, tuple(range(count)))(*args)

    for mapped in [range(count, count + 1), range(count + 1), range(len(arguments))]:
        others = [np.roll(x, 1) if i in mapped else x for i, x in enumerate(arguments)]
        stacks = [
            np.stack(pair) if i in mapped else pair[0]
            for i, pair in enumerate(zip(arguments, others, strict=True))
        ]
        axes = tuple(0 if i in mapped else None for i in range(len(arguments)))
        together = ag.func.vmap(both, axes)(*stacks)
        for ours, *theirs in zip(together, both(*arguments), both(*others), strict=True):
            np.testing.assert_allclose(np.asarray(ours), np.array(theirs), 1e-9, 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [F.relu, F.silu, F.gelu, lambda x: F.gelu(x, "tanh")])
def test_a_large_activation_takes_a_stack_of_gradients(function, dtype):
    x = np.random.default_rng(0).standard_normal(BLOCK + 1).astype(dtype)
    rows = np.asarray(ag.func.jacobian(lambda x: function(x)[:8])(x))
    slopes = np.asarray(ag.func.grad(lambda x: function(x).sum())(x))
    np.testing.assert_allclose(rows, np.eye(8, len(x)) * slopes, 0, 1e-6)
