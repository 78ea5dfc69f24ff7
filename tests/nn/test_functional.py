"""Every functional against its composed form, and against finite differences."""

import numpy as np
import pytest

import agrad as ag
from agrad.nn import functional as F
from agrad.nn.functional.formulas import BLOCK
from tests.nn import composed
from tests.nn.cases import ATTENTION, BCE, CASES, LABELS, QKV, case, custom

each_case = pytest.mark.parametrize("case", CASES, ids=str)


def derivatives(function, floats, recorded=None):
    """The value, the gradients without and with `create_graph`, and a Hessian-vector product."""
    rng = np.random.default_rng(1)
    args = [ag.tensor(x, requires_grad=recorded in (None, i)) for i, x in enumerate(floats)]
    leaves = [x for x in args if x.requires_grad]
    out = function(*args)
    loss = np.sin(out + rng.standard_normal(out.shape).astype(out.dtype)).sum()
    plain = ag.grad_sync(loss, leaves, retain_graph=True)
    first = ag.grad_sync(loss, leaves, create_graph=True)
    second = ag.grad_sync(sum((g * rng.standard_normal(g.shape)).sum() for g in first), leaves)
    return [x.numpy() for x in (out, *plain, *first, *second)]


def assert_agree(ours, theirs, tolerance=1e-9):
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance, equal_nan=False, strict=True)


def test_every_functional_has_a_case():
    assert {case.name.split("-")[0] for case in CASES} == set(F.__all__)


@each_case
def test_it_equals_its_composed_form_to_second_order_whichever_operands_are_frozen(case):
    for recorded in [None, *range(len(case.floats))] if len(case.floats) > 1 else [None]:
        assert_agree(
            derivatives(case.bound(F), case.floats, recorded),
            derivatives(case.bound(composed), case.floats, recorded),
        )


@pytest.mark.parametrize("case", [c for c in CASES if c.name != "embedding-padding"], ids=str)
def test_it_agrees_with_finite_differences_to_second_order(case):
    assert ag.testing.gradgradcheck_sync(case.bound(F), *case.floats)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float16, 3e-2)])
@each_case
def test_a_narrow_dtype_stays_narrow(case, dtype, tolerance):
    narrow = [x.astype(dtype) for x in case.floats]
    wide = derivatives(case.bound(F), [x.astype(float) for x in narrow])
    count = 1 + len(narrow)
    expected = [x.astype(dtype) for x in wide[:count]]
    assert_agree(derivatives(case.bound(F), narrow)[:count], expected, tolerance)


@each_case
def test_a_checkpoint_gives_the_same_gradient(case):
    leaves = [ag.tensor(x, requires_grad=True) for x in case.floats]
    direct = ag.grad_sync(np.sin(case.bound(F)(*leaves)).sum(), leaves)
    replayed = ag.grad_sync(np.sin(ag.checkpoint(case.bound(F), *leaves)).sum(), leaves)
    assert_agree([x.numpy() for x in replayed], [x.numpy() for x in direct], 1e-12)


LARGE = [
    *(case(name, "blocks", [(3, BLOCK // 2 + 1)]) for name in ("gelu", "silu")),
    custom("gelu-tanh-blocks", lambda F, x: F.gelu(x.T, "tanh"), [(3, BLOCK // 2 + 1)]),
    case("cross_entropy", "blocks", [(4, BLOCK // 3)], LABELS),
    case("linear", "few-rows", [(2, 3, 512), (600, 512), (600,)]),
    custom("linear-few-rows-transposed", lambda F, x, w: F.linear(x, w.T), [(3, 512), (512, 600)]),
]


@pytest.mark.parametrize("case", LARGE, ids=str)
def test_the_paths_for_large_arrays_equal_the_composed_form(case):
    assert_agree(
        derivatives(case.bound(F), case.floats),
        derivatives(case.bound(composed), case.floats),
        1e-8,
    )


FUSED = [
    "linear-bias",
    "relu-matrix",
    "gelu-matrix",
    "gelu-tanh",
    "silu-matrix",
    "softmax-0",
    "log_softmax-0",
    "layer_norm-two-axes",
    f"{ATTENTION}-causal",
    "cross_entropy-mean-plain",
    "conv2d-bias",
    "max_pool2d-plain",
]


@pytest.mark.parametrize("name", FUSED)
def test_a_hot_op_is_one_node(name):
    (case,) = [case for case in CASES if case.name == name]
    out = case.bound(F)(*[ag.tensor(x, requires_grad=True) for x in case.floats])
    with ag.profile() as trace:
        out.backward_sync(np.ones(out.shape))
    assert [event.name for event in trace.events if event.name != "leaf"] == [name.split("-")[0]]


def value_and_gradient(function, values, dtype=np.float32):
    x = ag.tensor(values, dtype, requires_grad=True)
    out = function(x)
    return out.tolist(), ag.grad_sync(out.sum(), [x])[0].tolist()


@pytest.mark.parametrize("function", [F.gelu, lambda x: F.gelu(x, "tanh"), F.silu, F.relu])
def test_an_activation_saturates_without_overflow(function):
    huge = 2.0**100
    assert value_and_gradient(function, [-huge, huge]) == ([0, huge], [0, 1])


def test_losses_stay_finite_for_huge_logits():
    assert value_and_gradient(lambda x: F.cross_entropy(x, [1]), [[1e4, 0]]) == (1e4, [[1, -1]])
    loss = value_and_gradient(lambda x: getattr(F, BCE)(x, [0, 0], reduction="sum"), [1e4, -1e4])
    assert loss == (1e4, [1, 0])
    assert value_and_gradient(lambda x: F.log_softmax(x, 0), [1e4, 0]) == ([0, -1e4], [-1, 1])


def test_an_ignored_row_may_hold_nan():
    _, grad = value_and_gradient(lambda x: F.cross_entropy(x, [0, -100]), [[0, 0], [np.nan, 1]])
    assert grad == [[-0.5, 0.5], [0, 0]]


def test_the_mean_of_no_targets_is_nan_with_a_zero_gradient():
    value, grad = value_and_gradient(lambda x: F.cross_entropy(x, [-100]), [[1, 2]])
    assert np.isnan(value)
    assert grad == [[0, 0]]


@pytest.mark.parametrize("target", [[0], [[1.0, 0.0, 0.0]]])
def test_a_class_that_is_masked_with_minus_infinity_costs_nothing(target):
    value, grad = value_and_gradient(lambda x: F.cross_entropy(x, target), [[0, 0, -np.inf]])
    assert value == pytest.approx(np.log(2))
    assert grad == [[-0.5, 0.5, 0]]


def test_a_query_that_sees_no_key_gives_zeros_and_finite_derivatives():
    seen = np.array([[1, 1, 0, 0], [0, 0, 0, 0], [1, 0, 1, 1]], bool)
    blind = case(ATTENTION, "blind", QKV, seen)
    assert not blind.bound(F)(*blind.floats).numpy()[:, 1].any()
    assert ag.testing.gradgradcheck_sync(blind.bound(F), *blind.floats)


def test_ties_in_a_pool_share_the_gradient():
    _, grad = value_and_gradient(lambda x: F.max_pool2d(x, 2), [[[3, 3], [1, 2]]])
    assert grad == [[[0.5, 0.5], [0, 0]]]


def test_the_first_of_the_ties_can_take_it_all():
    _, grad = value_and_gradient(lambda x: F.max_pool2d(x, 2, ties="first"), [[[1, 3], [3, 3]]])
    assert grad == [[[0, 1], [0, 0]]]


@pytest.mark.parametrize(
    "function", [lambda x: F.dropout(x, 0.4), lambda x: getattr(F, ATTENTION)(x, x, x, None, 0.4)]
)
def test_dropout_is_twice_differentiable_for_a_fixed_mask(function):
    def seeded(x):
        ag.nn.manual_seed(0)
        return function(x)

    assert ag.testing.gradgradcheck_sync(seeded, np.random.default_rng(0).normal(size=(4, 3)))


def test_dropout_keeps_the_expected_sum():
    ag.nn.manual_seed(0)
    out = F.dropout(np.ones(10_000), 0.75).numpy()
    assert set(out) == {0, 4}
    assert out.mean() == pytest.approx(1, abs=0.06)
    assert F.dropout(np.ones(3), 1).tolist() == [0, 0, 0]


def test_calls_that_share_an_attention_node_each_get_their_own_gradient():
    shared = case(ATTENTION, "shared", QKV)
    leaves = [ag.tensor(x, requires_grad=True) for x in shared.floats]
    out = shared.bound(F)(*leaves)
    g = np.random.default_rng(0).normal(size=out.shape)
    once, twice = (ag.grad_sync(out, leaves, g * n, retain_graph=True) for n in (1, 2))
    assert [(x * 2).tolist() for x in once] == [x.tolist() for x in twice]


def test_an_incoming_gradient_that_is_changed_between_two_calls_is_read_afresh():
    shared = case(ATTENTION, "shared", QKV)
    leaves = [ag.tensor(x, requires_grad=True) for x in shared.floats]
    out = shared.bound(F)(*leaves)
    g = ag.tensor(np.ones(out.shape))
    assert ag.grad_sync(out, leaves, g, retain_graph=True)[0][0].numpy().all()
    g[0] = 0
    assert not ag.grad_sync(out, leaves, g)[0][0].numpy().any()


def test_labels_and_masks_that_change_after_the_forward_pass_change_nothing():
    x, labels = ag.tensor(np.eye(2), requires_grad=True), np.array([0, 0])
    seen = np.tri(2, dtype=bool)

    def loss():
        return F.cross_entropy(getattr(F, ATTENTION)(F.embedding(labels, x), x, x, seen), labels)

    (expected,), pending = ag.grad_sync(loss(), [x]), loss()
    labels[:], seen[:] = 1, True
    assert ag.grad_sync(pending, [x])[0].tolist() == expected.tolist()


ones = np.ones
BAD = [
    (lambda: F.linear(ones((2, 3)), ones((3, 2))), ValueError, r"\(out, in\)"),
    (lambda: F.linear(ones((2, 3)), ones((2, 3)), ones(3)), ValueError, "bias of shape"),
    (lambda: F.embedding([-1], ones((2, 3))), IndexError, "outside an embedding of 2 rows"),
    (lambda: F.embedding([0.0], ones((2, 3))), TypeError, "must be integers"),
    (lambda: F.layer_norm(ones((2, 3)), 2), ValueError, "ends in"),
    (lambda: F.gelu(ones(2), "fast"), ValueError, "'none' or 'tanh'"),
    (lambda: F.relu([1j]), TypeError, "real numbers"),
    (lambda: F.dropout(ones(2), 50), ValueError, "between 0 and 1"),
    (lambda: F.cross_entropy(ones((1, 3)), [3]), IndexError, "ignore_index"),
    (lambda: F.cross_entropy(ones((2, 5, 3)), ones((2, 5), int)), ValueError, "axis 1"),
    (lambda: F.cross_entropy(ones((1, 3)), [0], reduction="avg"), ValueError, "'mean'"),
    (lambda: F.mse_loss(ones((3, 1)), ones(3)), ValueError, "wrong elements"),
    (lambda: getattr(F, BCE)(ones((3, 1)), ones(3)), ValueError, "wrong elements"),
    (lambda: F.conv2d(ones((1, 4, 4, 3)), ones((1, 3, 2, 2))), ValueError, "Channels come"),
    (lambda: F.max_pool2d(ones((1, 2, 2)), 3), ValueError, "does not fit"),
    (lambda: getattr(F, ATTENTION)(*ones((3, 2, 2)), ones((2, 2), int)), TypeError, "astype"),
    (lambda: F.max_pool2d(ones((1, 2, 2)), 2, ties="last"), ValueError, "'shared' or 'first'"),
    (lambda: F.adaptive_avg_pool2d(ones((1, 2, 2)), 0), ValueError, "positive integers"),
    (lambda: F.conv1d(ones((1, 5, 2)), ones((1, 2, 3))), ValueError, "before the length"),
    (lambda: F.conv1d(ones((1, 5)), ones((1, 1, 3)), stride=(1, 2)), ValueError, "one integer"),
    (lambda: F.conv_transpose2d(*ones((2, 1, 1, 2, 2)), None, 2, 0, 2), ValueError, "below the"),
    (lambda: F.conv_transpose2d(*ones((2, 1, 1, 2, 2)), padding=2), ValueError, "no pixels"),
    (lambda: F.group_norm(ones((2, 3)), 2), ValueError, "divides the 3 channels"),
    (lambda: F.batch_norm(ones((1, 3)), None, None, training=True), ValueError, "eval"),
    (lambda: F.softplus(ones(2), beta=0), ValueError, "beta"),
    (lambda: getattr(F, ATTENTION)(ones((4, 1, 2)), *ones((2, 2, 1, 2))), ValueError, "enable_gqa"),
    (lambda: getattr(F, ATTENTION)(*ones((3, 2, 2)), ones((3, 2))), ValueError, "broadcast"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
