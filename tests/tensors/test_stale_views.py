"""A view warns exactly when a write has changed elements that it shows."""

import copy
import pickle

import numpy as np
import pytest

import agrad as ag
from tests.support import leaf

VIEWS = ["t[0]", "t[:, 1]", "t[1:, ::2]", "t.T[2]", "t.reshape(-1)[5:7]", "t[2][3:]", "t.real"]
VIEWS += ["t.imag[1]", "np.diagonal(t)", "np.broadcast_to(t[0], (2, 4))", "np.split(t, 2, 1)[1]"]
WRITES = ["t[0, 0] = 1j + 1", "t[-1] += 1j + 1", "t[::2, 1::2] = 1j + 1", "t.T[3, 2] = 1j + 1"]
WRITES += ["t.real[1] = 1", "t.imag[[0, 1], [2, 2]] = 1", "np.add.at(t, ([2], [0]), 1j + 1)"]
WRITES += ["np.copyto(t, 1j + 1, where=np.eye(3, 4, 1, bool))", "np.put(t, 5, 1j + 1)", "t[:0] = 1"]


@pytest.mark.parametrize("write", WRITES)
def test_a_view_warns_if_numpys_would_have_changed_and_only_then(write):
    ours, numpys = {"t": ag.zeros((3, 4), complex)}, {"t": np.zeros((3, 4), complex)}
    pairs = [[eval(view, scope | {"np": np}) for scope in (ours, numpys)] for view in VIEWS]
    for scope in ours, numpys:
        exec(write, scope | {"np": np})
    for view, expected in pairs:
        if expected.any():
            with pytest.warns(ag.StaleViewWarning):
                assert not view.any()
        else:
            assert not view.any()


@pytest.fixture
def stale():
    t = leaf([1.0, 2.0, 3.0]) * 1
    view = t[1:]
    t[1] = 9
    return view


@pytest.mark.parametrize(
    "use", [np.sum, lambda v: v * 2, lambda v: v @ v, lambda v: v[0], ag.Tensor.tolist, repr]
)
def test_each_use_warns_at_the_users_line_and_shows_the_fix(stale, use):
    for _ in range(2):
        with pytest.warns(ag.StaleViewWarning, match="again after the write") as caught:
            use(stale)
        assert {warning.filename for warning in caught} == {__file__}


def test_what_no_write_changes_can_be_asked_in_silence(stale):
    assert (stale.shape, len(stale), stale.dtype, stale.requires_grad) == ((2,), 2, float, True)
    assert isinstance(stale, ag.Tensor)


def test_a_stencil_whose_slices_are_taken_before_the_loop_warns():
    u = leaf([0.0, 1.0, 4.0, 0.0]) * 1
    left, middle, right = u[:-2], u[1:-1], u[2:]
    middle += 0.2 * (left - 2 * middle + right)
    with pytest.warns(ag.StaleViewWarning):
        middle += 0.2 * (left - 2 * middle + right)


def test_a_write_through_a_stale_view_brings_it_up_to_date(stale):
    stale += 1
    assert (type(stale), stale.tolist()) == (ag.Tensor, [10, 4])


@pytest.mark.parametrize("twin", [copy.copy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_of_a_stale_view_is_an_ordinary_tensor(twin):
    t = ag.zeros(2)
    view = t[:1]
    t += 1
    with pytest.warns(ag.StaleViewWarning):
        result = twin(view)
    assert (type(result), repr(result)) == (ag.Tensor, "tensor([0.])")


def test_snapshots_and_the_views_of_an_updated_parameter_give_no_warning():
    model = ag.nn.Linear(2, 2)
    weight, before = model.weight, model.weight.tolist()
    with ag.no_grad():
        unrecorded = weight[:]
    kept = [weight[:], weight.detach(), model.state_dict()["weight"]]
    weight.sum().backward_sync()
    ag.optim.SGD([weight], lr=1).step()
    assert unrecorded.tolist() == before
    with ag.no_grad():
        weight -= 1
    assert [t.tolist() for t in kept] == [before] * 3


def test_a_checkpoint_is_silent_about_a_stale_view_that_it_only_leaves_behind():
    x = leaf([1.0, 2.0])

    def region():
        t = x * 1
        view = t[:1]
        t[0] = 5
        return t, view

    t, view = ag.checkpoint(ag.checkpoint, region)
    t.sum().backward_sync()
    assert x.grad.tolist() == [0, 1]
    with pytest.warns(ag.StaleViewWarning):
        assert view.item() == 1
