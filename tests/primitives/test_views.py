"""A result is a view, and so passes writes on, exactly where NumPy's would be one."""

import numpy as np
import pytest

import agrad as ag
from agrad.graph.views import path_to
from tests.ops.table import all_rows
from tests.ops.test_table import flat, on_tensors

FRESH = {
    "append": lambda x: np.append(x, [], None),
    "astype": lambda x: x.astype(float),
    "block": np.block,
    "concatenate": lambda x: np.concatenate([x]),
    "copy": np.copy,
    "delete": lambda x: np.delete(x, [], 0),
    "flatten": lambda x: x.flatten(),
    "gather": lambda x: x[[0, 1]],
    "meshgrid": lambda x: np.meshgrid(x)[0],
    "pad": lambda x: np.pad(x, 0, "edge"),
    "ravel of a transpose": lambda x: x.T.ravel(),
    "repeat": lambda x: np.repeat(x, 1),
    "reshape with copy": lambda x: np.reshape(x, -1, copy=True),
    "roll": lambda x: np.roll(x, 0),
    "take": lambda x: np.take(x, 0, 0),
    "tile": lambda x: np.tile(x, 1),
}
VIEWS = {
    "diagonal": lambda x: np.einsum("ii->i", x[:, :2]),
    "flip": np.flip,
    "ravel": np.ravel,
    "reshape in F order": lambda x: x.T.reshape(-1, order="F"),
    "rot90": np.rot90,
    "slice of a slice": lambda x: x[1:][0],
    "split": lambda x: np.split(x, 2)[1],
    "transpose": np.transpose,
    "unstack": lambda x: np.unstack(x)[0],
}
REPEATING = {
    "broadcast": lambda x: np.broadcast_to(x, (2, 2, 3)),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, 1),
}


@pytest.fixture(params=[True, False], ids=["recorded", "constant"])
def x(request):
    return ag.tensor(np.arange(1.0, 7).reshape(2, 3), requires_grad=request.param) * 1


@pytest.mark.parametrize("name", FRESH)
def test_a_fresh_result_can_be_written_on_its_own(name, x):
    result = FRESH[name](x)
    result[...] = 0
    assert not result.any()
    assert x.all()


@pytest.mark.parametrize("name", VIEWS)
def test_a_write_to_a_view_reaches_its_base(name, x):
    expected = np.array(x.numpy())
    VIEWS[name](expected)[...] = VIEWS[name](x)[...] = 0
    assert x.tolist() == expected.tolist()


@pytest.mark.parametrize("name", REPEATING)
def test_a_view_that_repeats_elements_is_read_only_unless_its_base_is_a_temporary(name, x):
    with pytest.raises(ValueError, match="read-only"):
        REPEATING[name](x)[0][...] = 0
    result = REPEATING[name](x * 1)
    result[0] = 0
    assert not result[0].any()
    assert result[1].all()


def test_every_op_gives_a_view_exactly_where_numpy_does():
    rng = np.random.default_rng(0)
    rows = all_rows()
    for row, dtype in [(row, float) for row in rows] + [(r, complex) for r in rows if r.complex]:
        arrays = [arg.draw(rng, dtype) for arg in row.args]
        tensors = [ag.tensor(array) for array in arrays]
        expected = flat(row.call(row.reference, *arrays))
        for numpys, ours in zip(expected, on_tensors(row, tensors), strict=True):
            if isinstance(ours, ag.Tensor) and ours.size:
                root = path[0].base if (path := path_to(ours)) else ours
                shares = any(np.shares_memory(numpys, array) for array in arrays)
                assert any(root is tensor for tensor in tensors) == shares, row.label


def test_in_place_arithmetic_on_a_piece_reaches_the_whole(x):
    _, second = np.split(x, 2)
    second *= 2
    assert x.tolist() == [[1, 2, 3], [8, 10, 12]]


@pytest.mark.parametrize("name", VIEWS)
def test_the_fast_path_agrees_with_the_general_one(name):
    x = ag.tensor(np.arange(6.0).reshape(2, 3), requires_grad=True)

    def loss(x):
        return np.sum(VIEWS[name](x) ** 3)

    (fast,), (general,) = ag.grad_sync(loss(x), [x]), ag.grad_sync(ag.checkpoint(loss, x), [x])
    assert fast.any()
    assert fast.tolist() == general.tolist()
