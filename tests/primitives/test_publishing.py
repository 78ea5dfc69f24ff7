"""`ag.*` takes the keywords that `np.*` takes on tensors."""

import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import leaf

MASK = np.array([True, False])
CALLS = {
    "no out": lambda xp, w: xp.sum(w, out=None),
    "out": lambda xp, w: xp.cumsum(w, out=ag.zeros(2)),
    "where everything": lambda xp, w: xp.exp(w, where=True),
    "where": lambda xp, w: xp.exp(w, where=MASK, out=ag.ones(2)),
    "no out of a ufunc": lambda xp, w: xp.multiply(w, 3, out=None, dtype=np.float32),
    "casting": lambda xp, w: xp.add(1, w, casting="safe", order="C", subok=True),
    "matmul": lambda xp, w: xp.matmul(np.eye(2), w, out=ag.zeros(2)),
    "vecdot": lambda xp, w: xp.vecdot(w, w, axis=0, out=None, casting="no"),
    "einsum": lambda xp, w: xp.einsum("i,i->i", w, w, out=ag.zeros(2)),
    "fft": lambda xp, w: xp.fft.fft(w, out=None).real,
}


@pytest.mark.parametrize("name", CALLS)
def test_keywords_mean_what_they_mean_to_numpy(name):
    def run(xp):
        w = leaf([1.0, 2.0])
        out = CALLS[name](xp, w)
        return out.dtype, out.tolist(), ag.grad_sync(out.sum(), [w])[0].tolist()

    assert run(ag) == run(np)


def test_out_is_written_and_returned_for_plain_operands_too():
    for out in (ag.zeros(2), np.zeros(2)):
        assert ag.negative([1.0, 2.0], out=out) is out
        assert out.tolist() == [-1.0, -2.0]
        assert ag.cumsum([1.0, 2.0], out=out) is out
        assert out.tolist() == [1.0, 3.0]
    assert isinstance(ag.exp(np.ones(2), where=MASK), ag.Tensor)


@pytest.mark.parametrize("function", [ag.exp, ag.cumsum])
@pytest.mark.parametrize("wrapped", [lambda w: w, list], ids=["tensor", "list of tensors"])
def test_a_plain_out_refuses_a_recorded_result(function, wrapped):
    with pytest.raises(ag.NotDifferentiableError, match="plain array"):
        function(wrapped(leaf([1.0, 2.0])), out=np.zeros(2))


def test_a_keyword_that_a_ufunc_lacks_is_named():
    with pytest.raises(TypeError, match=r"exp.*axis"):
        ag.exp(leaf(1.0), axis=0)
