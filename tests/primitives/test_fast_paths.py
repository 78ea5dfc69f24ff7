"""Every row of the op table has the same bits on the fast paths as on the general ones."""

import numpy as np
import pytest

import agrad as ag
from agrad.graph.interpreter import Interpreter, interpreting
from tests.ops.test_table import cases, leaves, loss_of, on_tensors

each_case = pytest.mark.parametrize(("row", "dtype"), cases(np.float64, np.float32, np.complex128))


def bits(results):
    arrays = [x.numpy() if isinstance(x, ag.Tensor) else np.asarray(x) for x in results]
    return [(x.shape, x.dtype, x.tobytes()) for x in arrays]


def gradients(outputs, tensors):
    grads = ag.grad_sync(loss_of(outputs), tensors, allow_unused=True, retain_graph=True)
    return bits([grad for grad in grads if grad is not None])


@each_case
def test_the_fast_paths_agree_with_the_general_ones(row, dtype):
    rng = np.random.default_rng(0)
    arrays = [arg.draw(rng, dtype) for arg in row.args]
    tensors, constants = leaves(arrays), [ag.tensor(array) for array in arrays]
    fast, fast_constant = on_tensors(row, tensors), on_tensors(row, constants)
    with interpreting(Interpreter(None)):  # the forward's fast paths stand aside for any
        general, general_constant = on_tensors(row, tensors), on_tensors(row, constants)
    assert bits(general) == bits(fast)
    assert bits(general_constant) == bits(fast_constant)

    in_the_tight_loop = gradients(fast, tensors)
    assert gradients(general, tensors) == in_the_tight_loop
    with ag.profile():  # which sends every node down the engine's general path
        assert gradients(fast, tensors) == in_the_tight_loop
