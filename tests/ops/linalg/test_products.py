"""Products and einsum at their edges. The ordinary cases are rows of the table."""

import numpy as np
import pytest

import agrad as ag

RNG = np.random.default_rng


def leaf(values):
    return ag.tensor(values, requires_grad=True)


@pytest.mark.parametrize(
    "shapes",
    [((3,), (3,)), ((2, 3), (3, 4)), ((5, 2, 3), (3, 4)), ((3,), (5, 3, 4)), ((5, 2, 3), (3,))],
)
def test_matmul_is_one_node_at_any_rank(shapes):
    out = leaf(np.ones(shapes[0])) @ leaf(np.ones(shapes[1]))
    with ag.profile() as trace:
        out.backward_sync(np.ones(out.shape))
    assert [event.name for event in trace.events] == ["matmul"]


@pytest.mark.parametrize(
    "shapes", [((2, 3), (3, 4)), ((70, 80), (80, 90)), ((2, 1, 2, 6000), (3, 6000, 2))]
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_path_of_matmul_agrees_with_numpy(shapes, order):
    rng = RNG(0)
    a, b = (np.array(rng.standard_normal(shape), order=order) for shape in shapes)
    x, y, g = leaf(a), leaf(b), rng.standard_normal((a @ b).shape)
    np.testing.assert_allclose((x @ y).numpy(), a @ b, atol=1e-10)
    for grad, value in zip(ag.grad_sync(x @ y, [x, y], g), (a, b), strict=True):
        step = rng.standard_normal(value.shape)
        change = step @ b if value is a else a @ step
        assert np.vdot(grad.numpy(), step) == pytest.approx(np.vdot(g, change))


def test_a_weight_used_transposed_gets_a_gradient_in_its_own_memory_order():
    w = leaf(np.ones((70, 80)))
    (grad,) = ag.grad_sync((np.ones((2, 5, 80)) @ w.T).sum(), [w])
    assert grad.numpy().flags.c_contiguous


@pytest.mark.parametrize("size", [2, 100])
def test_matmul_keeps_the_plain_array_that_it_saw(size):
    w, array = leaf(np.ones((size, size))), np.ones((size, size))
    loss = (array @ w + w @ array).sum()
    array[:] = 7
    loss.backward_sync()
    assert (w.grad.numpy() == 2 * size).all()


def test_a_checkpoint_replays_a_small_product():
    w = leaf([[1.0, 2.0], [3.0, 4.0]])
    (replayed,) = ag.grad_sync(ag.checkpoint(lambda x: x @ x @ x, w).sum(), [w])
    (stored,) = ag.grad_sync((w @ w @ w).sum(), [w])
    np.testing.assert_array_equal(replayed.numpy(), stored.numpy())


def test_zero_times_nan_is_nan_as_in_numpy():
    assert np.isnan((leaf([[0.0]]) @ np.array([[np.nan, np.nan]])).numpy()).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x @ x, r"shapes \(2, 3\) and \(2, 3\)"),
        (lambda x: x @ 2.0, "use `\\*`"),
        (lambda x: x[:, :1] @ x, r"shapes \(2, 1\) and \(2, 3\)"),
        (lambda x: np.tensordot(x, x.T), "must match in pairs"),
        (lambda x: np.vecdot(x, x[:, :1]), "one length"),
        (lambda x: np.matvec(x[0], x[0]), "at least 2 axes"),
        (lambda x: np.cross(x.ravel(), x.ravel()), "length 3"),
        (lambda x: np.einsum("ii", x), "'i' differ in length"),
        (lambda x: np.einsum("ij,jk", x, x), "'j' differ in length"),
        (lambda x: np.einsum("ij->k", x), "never appeared"),
        (lambda x: np.einsum(x, [0, -1]), "from 0 to 51"),
    ],
)
def test_shapes_that_do_not_fit_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(leaf(np.ones((2, 3))))


def test_dtype_sets_the_precision_of_a_product():
    x = leaf(np.ones((2, 2), np.float32))
    assert np.matmul(x, x, dtype=np.float64).dtype == np.float64
    assert np.einsum("ij,jk", x, x, dtype=np.float64).dtype == np.float64
    with pytest.raises(TypeError, match="cannot cast"):
        np.einsum("ij,jk", x, x, dtype=np.float16)


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_einsum_keeps_small_dtypes(dtype):
    a = np.full((3, 3), 100).astype(dtype)
    out, expected = ag.einsum("ij,jk->k", a, a), np.einsum("ij,jk->k", a, a)
    np.testing.assert_array_equal(out.numpy(), expected, strict=True)


def test_an_einsum_that_changes_nothing_gives_another_tensor():
    x = leaf([1.0, 2.0])
    assert np.einsum("i->i", x) is not x


def test_products_take_lists_of_tensors():
    a = leaf(2.0)
    (np.dot(leaf([1.0, 3.0]), [a, a * a]) + ag.einsum("i->", [a, 5.0])).backward_sync()
    assert a.grad.item() == 14


@pytest.mark.parametrize(("other", "expected"), [([3, 4], [4, -3]), ([3, 4, 5], [-1, 2])])
def test_cross_takes_vectors_of_the_plane(other, expected):
    x = leaf([1.0, 2.0])
    np.cross(x, other).sum().backward_sync()
    assert x.grad.numpy().tolist() == expected


@pytest.mark.parametrize(
    "subscripts",
    [
        *("ij,jk->ik", "ij,jk->ki", "ij,kj", "i,j->ji", "ij,ji->ij", "ijk->ki", "iij,jk->ki"),
        *("bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd", "ij,jk,kl->li", "...j,jk->k...", "ij->ji", "ij"),
    ],
)
def test_einsum_lays_its_result_out_as_numpy_does(subscripts):
    rng = np.random.default_rng(0)
    for _ in range(20):
        lengths = dict(zip("ijklbqhd.", rng.integers(1, 4, 9), strict=True))
        arrays = []
        for labels in subscripts.partition("->")[0].split(","):
            axes = rng.permutation(len(labels))
            array = rng.normal(size=[lengths[labels[axis]] for axis in axes])
            arrays.append(array.transpose(np.argsort(axes)))
        ours = np.einsum(subscripts, *[ag.tensor(x.copy("K"), copy=False) for x in arrays])
        theirs = np.einsum(subscripts, *arrays)
        long = np.array(theirs.shape) > 1
        assert np.array_equal(*[np.array(x.strides)[long] for x in (ours.numpy(), theirs)])
        ours.reshape(-1)[0] = theirs.reshape(-1)[0] = 9
        np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-12)
