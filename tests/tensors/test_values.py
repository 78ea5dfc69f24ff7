"""Making and changing tensors, while graphs keep the values that they saw."""

import math

import numpy as np
import pytest

import agrad as ag
from tests.support import leaf


def test_dtypes_are_numpys_except_that_integers_with_grad_become_float64():
    made = [ag.tensor([1]), leaf([1]), leaf(np.float32(1)), ag.tensor([1], np.float16), leaf(1j)]
    assert [t.dtype for t in made] == [np.int64, np.float64, np.float32, np.float16, np.complex128]


def test_an_array_is_copied_unless_it_is_handed_over():
    array = np.ones(2)
    assert not np.shares_memory(ag.tensor(array).numpy(), array)
    assert np.shares_memory(ag.tensor(array, copy=False).numpy(), array)


@pytest.mark.parametrize("data", ["text", [object()], None, np.ma.masked_equal([1, 2], 1)])
def test_data_that_is_not_plain_numbers_is_refused(data):
    with pytest.raises(TypeError, match=r"numbers|mask"):
        ag.tensor(data)


def test_a_list_of_tensors_stays_connected_and_never_becomes_a_leaf_in_silence():
    a, b = leaf(1.0), leaf(2.0)
    (ag.tensor([[a, 0], [b, a * b]]) * np.array([[1, 2], [3, 4]])).sum().backward_sync()
    assert (a.grad.item(), b.grad.item()) == (9, 7)
    with pytest.raises(RuntimeError, match="detach"):
        ag.tensor([a, b], requires_grad=True)


@pytest.mark.parametrize("drop", [np.asarray, float, math.exp, np.unique])
def test_what_would_drop_a_gradient_raises_only_while_recording(drop):
    w = leaf(1.0)
    with pytest.raises(ag.NotDifferentiableError, match="detach"):
        drop(w)
    with ag.no_grad():
        assert drop(w) == drop(np.array(1.0))


def test_a_graph_keeps_the_values_that_it_saw():
    w, scale, index = leaf([3.0, 4.0]), ag.tensor([2.0, 2.0]), np.array([0, 0])
    batch, before = np.array([5.0, 5.0]), w.numpy()
    loss = (w * w * scale * batch)[index].sum()
    with ag.no_grad():
        w[0] = scale[0] = batch[0] = index[0] = 1
    loss.backward_sync(max_staleness=1)
    assert (w.grad.tolist(), before.tolist()) == ([120, 0], [3, 4])


@pytest.mark.parametrize("write", ["w += 1", "w[0] = 1", "w[:1] += 1", "w.assign(0)"])
def test_a_leaf_is_written_only_without_recording_and_counts_one_write(write):
    w = leaf([1.0, 2.0])
    loss = w.sum()
    with pytest.raises(RuntimeError, match="no_grad"):
        exec(write, {"w": w})
    with ag.no_grad():
        exec(write, {"w": w})
    assert w.is_leaf
    with pytest.warns(ag.StaleGradientWarning, match="written once"):
        loss.backward_sync()


def test_in_place_arithmetic_on_a_slice_changes_its_base_as_in_numpy():
    def run(t, x):
        t[1:] += x
        row, other = t[0], t[1]
        row += x
        other *= row
        row *= 3
        return t

    x = leaf([1.0, 2.0])
    t = run(ag.tensor(np.ones((2, 2))), x)
    assert t.tolist() == run(np.ones((2, 2)), x.numpy()).tolist()
    t.sum().backward_sync()
    assert x.grad.tolist() == [7, 9]


def test_a_view_of_a_temporary_may_be_written():
    t = ag.tensor(np.zeros(4)).reshape(2, 2)
    t[0, 1] = 5
    t += 1
    assert t.tolist() == [[1, 6], [1, 1]]


def test_in_place_results_keep_the_dtype_and_must_fit():
    t, counts = ag.tensor(np.ones(2, np.float32)), ag.tensor([1, 2])
    t += np.ones(2)
    assert t.dtype == np.float32
    with pytest.raises(ValueError, match="shape"):
        t += np.ones((3, 2))
    with pytest.raises(TypeError, match="dtype"):
        counts += 0.5
    with pytest.raises(ag.NotDifferentiableError, match="float tensor"):
        counts[0] = leaf(1.0)


def test_assigning_a_leaf_makes_a_tensor_depend_on_it_without_becoming_it():
    w, t = leaf([1.0]), ag.tensor([0.0])
    t.assign(w)
    t *= 2
    t.backward_sync()
    assert (w.item(), w.grad.item(), t.is_leaf) == (1, 2, False)


def test_a_slice_that_is_changed_under_no_grad_stays_in_its_graph():
    x = leaf([1.0, 2.0, 3.0])
    y = x * 1.0
    part = y[:2]
    with ag.no_grad():
        part += 1
    (np.sum(part * part) + np.sum(x)).backward_sync()
    assert x.grad.tolist() == [5, 7, 1]


@pytest.mark.parametrize("view", [lambda t: t[0], lambda t: t.reshape(2)])
def test_a_leaf_that_began_as_a_view_trains(view):
    data = ag.tensor(np.ones((1, 2)))
    w = view(data).requires_grad_()
    for _ in range(2):
        (grad,) = ag.grad_sync(np.sum(w * w), w)
        with ag.no_grad():
            w -= grad / 4
    assert w.tolist() == [0.25, 0.25]
