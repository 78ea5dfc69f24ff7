"""Every row of the table against NumPy's values and dtypes, and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes

import agrad as ag
from tests.ops.table import all_rows

ROWS = all_rows()
STEP = 1e-6


def cases(*dtypes):
    return [
        pytest.param(row, dtype, id=f"{row.label}-{np.dtype(dtype)}")
        for row in ROWS
        for dtype in dtypes
        if row.complex or np.dtype(dtype).kind != "c"
    ]


def flat(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in flat(item)]
    return [result]


def leaves(arrays):
    return [ag.tensor(array, requires_grad=True) for array in arrays]


def noise(rng, like):
    values = rng.standard_normal(like.shape)
    return values + 1j * rng.standard_normal(like.shape) if like.dtype.kind == "c" else values


def on_tensors(row, tensors):
    return flat(row.call(row.reference if row.dispatches else row.ours, *tensors))


def gradients(row, tensors, create_graph=False):
    """Of a loss that is not linear, so that the gradient that reaches the op has a graph too."""
    loss = loss_of(on_tensors(row, tensors))
    return ag.grad_sync(loss, tensors, create_graph=create_graph, allow_unused=True)


def loss_of(outputs):
    rng, total = np.random.default_rng(1), 0.0
    for out in outputs:
        if hasattr(out, "dtype") and out.dtype.kind in "fc":
            weighted = np.real(out * noise(rng, out))
            total = total + np.sum(weighted + 0.1 * weighted * weighted)
    return total


def inner(directions, grads):
    pairs = zip(directions, grads, strict=True)
    return sum(np.sum(np.real(np.conjugate(d) * g)) for d, g in pairs if g is not None)


def slope(function, arrays, directions):
    ahead, behind = (
        function([np.asarray(a + sign * STEP * d) for a, d in zip(arrays, directions, strict=True)])
        for sign in (1, -1)
    )
    return (ahead - behind) / (2 * STEP)


def check_values(row, arrays):
    expected = flat(row.call(row.reference, *arrays))
    for results in (on_tensors(row, leaves(arrays)), flat(row.call(row.ours, *leaves(arrays)))):
        for result, wanted in zip(results, expected, strict=True):
            values = result.numpy() if isinstance(result, ag.Tensor) else np.asarray(result)
            wanted = np.asarray(wanted)
            assert (values.shape, values.dtype) == (wanted.shape, wanted.dtype)
            tolerance = 100 * np.finfo(arrays[0].dtype).eps
            np.testing.assert_allclose(values, wanted, rtol=tolerance, atol=tolerance)


def check_first_order(row, arrays, rng):
    def loss(moved):
        return loss_of(flat(row.call(row.reference, *moved)))

    grads = gradients(row, leaves(arrays))
    for index, grad in enumerate(grads):
        directions = [noise(rng, a) * (i == index) for i, a in enumerate(arrays)]
        if grad is not None:
            assert (grad.shape, grad.dtype) == (arrays[index].shape, arrays[index].dtype)
        got = float(inner(directions, grads))
        np.testing.assert_allclose(got, slope(loss, arrays, directions), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("row", "dtype"), cases(np.float64, np.float32, np.complex128))
def test_values_and_dtypes_are_numpys(row, dtype):
    rng = np.random.default_rng(0)
    check_values(row, [arg.draw(rng, dtype) for arg in row.args])


def test_a_result_flattens_to_a_view_where_numpys_does():
    def is_viewed(array):
        return np.shares_memory(array, array.reshape(-1))

    rng, differing = np.random.default_rng(0), set()
    for row in ROWS:
        if row.label.startswith("numpy.") and "sparse" not in row.label:  # its reference is dense
            arrays = [arg.draw(rng, np.float64) for arg in row.args]
            expected = flat(row.call(row.reference, *arrays))
            for result, wanted in zip(on_tensors(row, leaves(arrays)), expected, strict=True):
                has_layout = isinstance(result, ag.Tensor) and result.size > 1
                if has_layout and is_viewed(result.numpy()) != is_viewed(wanted):
                    differing.add(row.label.split()[0])
    assert differing <= {"numpy.einsum"}  # whose products have the layout that BLAS gives


def test_a_result_without_axes_changes_in_place_where_numpys_does():
    def changes_in_place(before):
        after = before
        after += 1
        return after is before

    rng, differing = np.random.default_rng(0), set()
    for row in ROWS:
        arrays = [arg.draw(rng, np.float64) for arg in row.args]
        expected = flat(row.call(row.reference, *arrays))
        for result, wanted in zip(on_tensors(row, leaves(arrays)), expected, strict=True):
            is_number = isinstance(result, ag.Tensor) and not result.ndim
            if is_number and changes_in_place(result.detach()) != isinstance(wanted, np.ndarray):
                differing.add(row.label)
    assert not differing


@pytest.mark.parametrize(("row", "dtype"), cases(np.float64, np.complex128))
def test_gradients_match_finite_differences_to_second_order(row, dtype):
    rng = np.random.default_rng(0)
    arrays = [arg.draw(rng, dtype) for arg in row.args]
    check_first_order(row, arrays, rng)

    along, across = ([noise(rng, array) for array in arrays] for _ in range(2))
    tensors = leaves(arrays)
    first = inner(along, gradients(row, tensors, create_graph=True))
    unrecorded = inner(along, gradients(row, leaves(arrays)))
    np.testing.assert_allclose(first.item(), float(unrecorded), rtol=1e-9, atol=1e-12)
    second = ag.grad_sync(first, tensors, allow_unused=True) if first.requires_grad else None
    got = 0.0 if second is None else float(inner(across, second))
    expected = slope(lambda at: float(inner(along, gradients(row, leaves(at)))), arrays, across)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("row", "dtype"), cases(np.float32))
def test_single_precision_gradients_follow_double_precision(row, dtype):
    rng = np.random.default_rng(0)
    arrays = [arg.draw(rng, dtype) for arg in row.args]
    singles = gradients(row, leaves(arrays))
    doubles = gradients(row, leaves([array.astype(np.float64) for array in arrays]))
    for single, double in zip(singles, doubles, strict=True):
        if double is not None:
            assert single.dtype == dtype
            scale = np.abs(double.numpy()).max(initial=1)
            np.testing.assert_allclose(single.numpy(), double.numpy(), atol=2e-3 * scale)


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.broadcasts or row.any_shape], ids=lambda row: row.label
)
@settings(max_examples=8)
@given(data=st.data())
def test_other_shapes_work_too(row, data):
    strategy = shapes.mutually_broadcastable_shapes(
        num_shapes=len(row.args), min_side=0 if row.broadcasts else 1, max_side=3, max_dims=3
    )
    drawn, rng = data.draw(strategy).input_shapes, np.random.default_rng(0)
    arrays = [arg.draw(rng, np.float64, shape) for arg, shape in zip(row.args, drawn, strict=True)]
    check_values(row, arrays)
    check_first_order(row, arrays, rng)
