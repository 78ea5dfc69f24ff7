"""In-place operators on tensors without axes do what they do to NumPy's scalars and 0-d arrays."""

import copy
import pickle

import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import check, leaf

SCALARS = {
    "element": lambda x: x[0],
    "unpacked": lambda x: next(iter(x)),
    "sum": np.sum,
    "product": lambda x: x[0] * 2,
    "dot": lambda x: x @ x,
    "einsum": lambda x: np.einsum("i,i", x, x),
    "median": np.median,
    "copy": lambda x: x[0].copy(),
    "astype": lambda x: x[0].astype(float),
}
ARRAYS = {
    "tensor": lambda: ag.tensor(0.0),
    "array": lambda: ag.array(0.0),
    "array of a scalar": lambda: ag.array(ag.zeros(1)[0]),
    "zeros": lambda: ag.zeros(()),
    "full": lambda: ag.full((), 0.0),
    "zeros_like": lambda: np.zeros_like(ag.ones(1)[0]),
    "np.copy": lambda: np.copy(ag.zeros(1)[0]),
    "copy": lambda: ag.tensor(0.0).copy(),
    "shallow copy": lambda: copy.copy(ag.tensor(0.0)),
    "astype": lambda: ag.tensor(0).astype(float),
    "detach": lambda: leaf(0).detach(),
    "pickle": lambda: pickle.loads(pickle.dumps(ag.tensor(0.0))),
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", SCALARS)
def test_what_was_kept_of_a_scalar_stays(name, requires_grad):
    values = np.array([1.0, 2.0])
    total = kept = SCALARS[name](ag.tensor(values, requires_grad=requires_grad))
    total += 10
    assert kept.item() == SCALARS[name](values)
    assert total.item() == kept.item() + 10


def test_a_trajectory_of_scalars_keeps_each_step():
    def trajectory(start):
        (position, speed), positions = start, []
        for _ in range(3):
            position += speed
            positions.append(position)
        return np.stack(positions)

    assert trajectory(leaf([0, 1])).tolist() == [1, 2, 3]
    check(trajectory, [0, 1], [3, 6])


def test_a_scalar_may_grow_in_shape_and_dtype():
    total = leaf([1, 2], np.float32).sum()
    total += np.ones(2)
    assert (total.tolist(), total.dtype) == ([4, 4], np.float64)


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_without_axes_changes_in_place(name):
    buffer = kept = ARRAYS[name]()
    for _ in range(2):
        buffer += leaf(3)
    assert buffer is kept
    assert kept.item() == 6


def test_a_leaf_made_from_a_scalar_changes_in_place():
    weight = kept = ag.ones(2).sum().requires_grad_()
    with ag.no_grad():
        weight -= 0.5
    assert kept.item() == 1.5


def test_a_slice_without_axes_changes_its_base():
    whole = ag.zeros(2)
    part = whole[1, ...]
    part += 4
    assert whole.tolist() == [0, 4]
