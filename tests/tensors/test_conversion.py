import copy
import math
import pickle

import numpy as np
import pytest

import agrad as ag


class Labelled(ag.Tensor):
    __slots__ = ("__dict__", "unit")

    def __init__(self, data, label, unit):
        super().__init__(data, requires_grad=True)
        self.label, self.unit = label, unit


def pickled(x, protocol=None):
    return pickle.loads(pickle.dumps(x, protocol))


COPIERS = [pickled, lambda x: pickled(x, 0), copy.copy, copy.deepcopy]


@pytest.fixture
def w():
    return ag.tensor([1.0, 2.0], requires_grad=True)


def test_a_tensor_prints_like_an_array(w):
    assert str(w) == "[1. 2.]"
    assert f"{w.sum():.2f}" == "3.00"
    assert round(w.sum() / 7, 2) == 0.43


def test_repr_shows_what_the_values_do_not(w):
    assert repr(w) == "tensor([1., 2.], requires_grad=True)"
    assert repr(ag.ones((2, 1), np.float32)) == "tensor([[1.],\n        [1.]], dtype=float32)"
    assert repr(ag.zeros((0, 2))) == "tensor([], shape=(0, 2), dtype=float64)"
    assert repr(Labelled(1.0, "", "")) == "Labelled(1., requires_grad=True)"


@pytest.mark.parametrize("copier", COPIERS)
def test_a_leafs_copy_starts_with_its_gradient_and_goes_its_own_way(copier, w):
    (w * w).sum().backward_sync()
    twin = copier(w)
    twin.sum().backward_sync()
    with ag.no_grad():
        twin += 1
    assert (twin.tolist(), twin.grad.tolist()) == ([2, 3], [3, 5])
    assert (w.tolist(), w.grad.tolist()) == ([1, 2], [2, 4])


@pytest.mark.parametrize("copier", COPIERS)
def test_a_constant_stays_one(copier):
    twin = copier(ag.tensor([1, 2], np.int8))
    assert (twin.tolist(), twin.dtype, twin.requires_grad) == ([1, 2], np.int8, False)


@pytest.mark.parametrize("copier", COPIERS)
def test_a_subclass_keeps_its_class_and_attributes(copier):
    twin = copier(Labelled([1.0], "length", "m"))
    assert (type(twin), twin.label, twin.unit) == (Labelled, "length", "m")
    assert twin.requires_grad


@pytest.mark.parametrize("copier", [pickled, copy.deepcopy])
def test_tied_tensors_stay_tied_and_hooks_stay_behind(copier, w):
    w.register_hook(lambda grad: grad * 0)
    first, second = copier([w, w])
    first.sum().backward_sync()
    assert second.grad.tolist() == [1, 1]


@pytest.mark.parametrize("copier", [pickled, copy.deepcopy])
def test_a_computed_tensor_does_not_lose_its_graph_in_silence(copier, w):
    computed = w * 2
    with pytest.raises(ag.NotDifferentiableError, match="detach"):
        copier(computed)
    with ag.no_grad():
        assert not copier(computed).requires_grad


def test_a_shallow_copy_of_a_computed_tensor_stays_connected(w):
    copy.copy(w * 2).sum().backward_sync()
    assert w.grad.tolist() == [2, 2]


def test_a_tensors_values_cannot_be_changed_through_an_array(w):
    for array in (w.numpy(), np.asarray(w.detach())):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.parametrize("function", [int, round, math.floor, math.ceil, math.trunc])
@pytest.mark.parametrize("value", [-1.7, 2.2])
def test_rounding_to_an_integer_loses_no_gradient_and_so_works(function, value):
    assert function(ag.tensor(value, requires_grad=True)) == function(value)


def test_the_refusal_of_one_element_is_the_cause_of_numpys_error():
    with pytest.raises(ValueError, match="setting an array element") as caught:
        np.zeros(2)[0] = ag.tensor(1.0, requires_grad=True)
    assert "ag.zeros(shape)" in str(caught.value.__cause__)


def test_python_integers_become_a_tensor_exactly_or_not_at_all():
    assert ag.tensor([2**63 + 1, 1], np.uint64).tolist() == [2**63 + 1, 1]
    for data in (-1, [1, 300]):
        with pytest.raises(OverflowError):
            ag.tensor(data, np.uint8)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_scalar_is_a_scalar_and_of_an_array_an_array(duplicate):
    for original, expected in ((ag.tensor([1.0]).sum(), 1.0), (ag.tensor(1.0), 2.0)):
        kept = moving = duplicate(original)
        moving += 1
        assert kept.item() == expected
