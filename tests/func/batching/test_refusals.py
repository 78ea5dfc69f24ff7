"""What `vmap` refuses, and what it says."""

import numpy as np
import pytest

import agrad as ag
from agrad import nn
from agrad.func import vmap

XS = np.array([[1.0, -2.0, 3.0], [4.0, 5.0, 6.0]])


def test_different_sizes_are_named_with_their_arguments():
    message = r"args\[0\] has 2 along axis 0, args\[1\]\['w'\] has 3 along axis 1"
    with pytest.raises(ValueError, match=message):
        vmap(lambda x, p: x, (0, 1))(XS, {"w": XS})


@pytest.mark.parametrize(
    ("axes", "args", "error", "message"),
    [
        ([(0, 0)], [XS], ValueError, "in_axes has 2 entries, but the call has 1"),
        ([2], [XS], ValueError, r"axis 2 of args\[0\], which has shape \(2, 3\)"),
        ([0], [3.0], ValueError, r"args\[0\], which has shape \(\).*None in in_axes"),
        ([0], ["text"], TypeError, r"args\[0\] must be.*None in in_axes"),
        ([None], [XS], ValueError, "nothing to map over"),
        ([({"a": 0},)], [{"b": XS}], ValueError, r"in_axes\[0\] is a dict with keys \['a'\]"),
        ([XS], [XS], TypeError, r"call it as vmap\(f\)\(x\)"),
        ([0, 2], [XS], ValueError, "axis 2 of output.*from -2 to 1"),
        ([0, None], [XS], ValueError, "out_axes is None for output"),
        ([0, (0, 0)], [XS], ValueError, "out_axes is a tuple of length 2, but output is an array"),
    ],
)
def test_bad_axes_are_explained(axes, args, error, message):
    with pytest.raises(error, match=message):
        vmap(lambda x: x, *axes)(*args)


def test_a_branch_names_its_line_and_shows_where():
    def absolute(x):
        return x if x[1] > 0 else -x

    line = absolute.__code__.co_firstlineno + 1
    with pytest.raises(TypeError, match=rf"(?s)test_refusals.py:{line} branches.*np\.where"):
        vmap(absolute)(XS)


def test_shapes_that_differ_between_examples_are_refused():
    with pytest.raises(TypeError, match=r"(?s)`getitem` a shape.*np\.where"):
        vmap(lambda x: x[x > 0].sum())(XS)


@pytest.mark.parametrize(
    "write",
    [np.copyto, lambda total, x: np.add(total, x, out=total), lambda a, x: np.add.at(a, 0, x[0])],
)
def test_examples_are_not_written_over_each_other_into_a_plain_array(write):
    total = np.zeros(3)
    with pytest.raises(TypeError, match="into a plain array"):
        vmap(lambda x: write(total, x))(XS)
    assert not total.any()


def test_an_ops_error_has_one_examples_shapes():
    with pytest.raises(ValueError, match=r"\(3,\) \(2,\)"):
        vmap(lambda x: x + np.ones(2))(XS)
    with pytest.raises(np.exceptions.AxisError, match=r"axis -2 .* dimension 1"):
        vmap(lambda x: x.sum(-2))(XS)
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0"):
        vmap(lambda x, i: x[i])(XS, np.array([0, 3]))
    with pytest.raises(np.linalg.LinAlgError, match="1-dimensional"):
        vmap(np.linalg.inv)(np.eye(3))


@pytest.mark.parametrize(
    "use", [np.sin, np.sum, float, lambda x: x > 0, lambda x: vmap(lambda y: x + y)(XS[:, 0])]
)
def test_a_tensor_that_has_escaped_cannot_be_used(use):
    kept = []
    vmap(lambda x: kept.append(x[0]) or x)(XS)
    with pytest.raises(TypeError, match=r"computed inside ag\.func\.vmap"):
        use(kept[0])


def test_running_statistics_are_refused_and_stay_as_they_were():
    layer = nn.BatchNorm1d(3, dtype=np.float64)
    with pytest.raises(TypeError, match=r"(?s)running statistic.*eval\(\)"):
        vmap(layer)(np.stack([XS, XS + 1]))
    assert layer.running_mean.tolist() == [0, 0, 0]


def test_a_weight_cannot_be_given_a_value_for_each_example():
    w = ag.tensor(np.zeros(3), requires_grad=True)
    with ag.no_grad(), pytest.raises(TypeError, match="writes to a leaf"):
        vmap(w.assign)(XS)
    assert w.tolist() == [0, 0, 0]


def test_backward_inside_leaves_no_gradient_on_a_shared_weight():
    w = ag.tensor(np.ones(3), requires_grad=True)
    with pytest.raises(TypeError, match=r"ag\.func\.grad"):
        vmap(lambda x: (x @ w).backward_sync() or x)(XS)
    assert w.grad is None
