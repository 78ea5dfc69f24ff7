"""Each kernel against the NumPy code that it stands in for."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

import agrad as ag
from agrad import native
from agrad.engine.drivers import pieces
from agrad.nn import functional as F
from tests.nn.cases import ATTENTION, RECURRENT, case, custom, functionals
from tests.nn.layouts import LAYOUTS, assert_layout_is_ignored

pytest.importorskip("numba")


def conv(label, x, weight, **options):
    return case("conv2d", label, [x, weight, weight[:1]], **options)


def recurrence(name, gates, states):
    """Wide enough for the vector loops, and with a remainder."""
    (small,) = [case for case in RECURRENT if case.name == f"{name}-reversed"]
    shapes = [(3, 2, 2), *[(2, 19)] * states, (19 * gates, 2), (19 * gates, 19)]
    floats = custom(name, None, [*shapes, (19 * gates,), (19 * gates,)]).floats
    return small._replace(floats=[x / 2 for x in floats])


SEEN = np.random.default_rng(0).random((5, 37)) < [[0.5], [0], [1], [0.5], [0.1]]
QKV = [(2, 5, 3), (2, 37, 3), (2, 37, 2)]
FAMILIES = {
    "activations": [
        *(case(name, "matrix", [(7, 41)]) for name in ("relu", "silu", "gelu")),
        custom("gelu-tanh-transposed", lambda F, x: F.gelu(x.T * 3, "tanh"), [(7, 41)]),
    ],
    "cells": [recurrence("lstm_layer", 4, 2), recurrence("gru_layer", 3, 1)],
    "depthwise": [
        conv("depthwise", (2, 3, 7, 9), (3, 1, 3, 3), padding=1, groups=3),
        conv("depthwise-strided", (1, 2, 9, 11), (2, 1, 2, 5), stride=(3, 2), groups=2),
        conv("depthwise-dilated", (2, 2, 6, 7), (2, 1, 2, 2), dilation=3, padding=4, groups=2),
        case("conv_transpose2d", "depthwise", [(2, 2, 4, 5), (2, 1, 3, 3)], stride=2, groups=2),
    ],
    "norms": [
        custom(
            "layer_norm-affine",
            lambda F, x, w, b: F.layer_norm(x + 5, (37,), w, b),
            [(2, 3, 37), (37,), (37,)],
        ),
        custom("rms_norm-weight", lambda F, x, w: F.rms_norm(x, (37,), w), [(5, 37), (37,)]),
        *(
            custom(
                f"group_norm-{shape}",
                lambda F, x, w, b: F.group_norm(x, 2, w, b),
                [shape, shape[1:2], shape[1:2]],
            )
            for shape in [(3, 4, 5, 7), (3, 20)]
        ),
        custom(
            "batch_norm-training",
            lambda F, x, w, b: F.batch_norm(x, None, None, w, b, True),
            [(2, 3, 5, 7), (3,), (3,)],
        ),
    ],
    "patches": [
        conv("padded", (3, 2, 5, 37), (3, 2, 3, 3), padding=1),
        conv("same-width", (2, 2, 5, 6), (2, 2, 2, 5), padding=(2, 4), dilation=2),
        conv("same-pitch", (2, 2, 7, 3), (2, 2, 3, 2), stride=(2, 1), padding=2),
        conv("strided", (2, 4, 9, 8), (2, 2, 3, 2), stride=(3, 2), padding=(0, 2), groups=2),
        conv("dilated", (1, 2, 7, 9), (2, 2, 2, 2), stride=3, dilation=2),
        conv("several-batches", (3, 2, 33, 33), (1, 2, 2, 2)),
    ],
    "pooling": [
        custom(
            f"max_pool2d-{ties}-{args}",
            lambda F, x, ties=ties, args=args: F.max_pool2d(
                x + (np.round(x) - x).detach(), *args, ties=ties
            ),
            [(2, 2, 8, 13)],
        )
        for ties in ("shared", "first")
        for args in [(2,), (3, 2, 1), ((2, 3), (3, 1), 1, 2, True)]
    ],
    "softmaxes": [
        case("softmax", "rows", [(2, 3, 37)], dim=-1),
        case(ATTENTION, "causal", QKV, is_causal=True),
        case(ATTENTION, "mask", QKV, SEEN),
        case(ATTENTION, "bias", [*QKV, (5, 37)]),
    ],
}
each_kernel = pytest.mark.parametrize(
    ("family", "case"), [(name, case) for name in FAMILIES for case in FAMILIES[name]], ids=str
)


@contextlib.contextmanager
def served_by(family):
    """Give even small work to this family, in several pieces. With None, give all to NumPy."""
    load, used = native._family, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "costs", SimpleNamespace(HEAVY=0))
        patch.setattr(pieces, "_PIECE", 20)
        patch.setattr(
            native,
            "_family",
            lambda name: used.append(name) or load(name) if name == family else None,
        )
        yield
    assert used or family is None


@np.errstate(all="ignore")
def results(family, case, floats, spoil_gradient=lambda g: None):
    leaves = [ag.tensor(x, np.float32, requires_grad=True) for x in floats]
    with served_by(family):
        out = case.bound(functionals(case))(*leaves)
        g = np.random.default_rng(0).standard_normal(out.shape, np.float32)
        spoil_gradient(g)
        return [x.numpy() for x in (out, *ag.grad_sync(out, leaves, g))]


def assert_agree(family, *args):
    for ours, reference in zip(results(family, *args), results(None, *args), strict=True):
        scale = np.abs(reference[np.isfinite(reference)]).max(initial=1)
        np.testing.assert_allclose(ours, reference, 0, 3e-6 * scale, strict=True)


def test_every_family_of_the_functionals_has_cases():
    assert set(FAMILIES) == set(native._FAMILIES) - {"adam"}


@each_kernel
def test_a_kernel_agrees_with_numpy(family, case):
    assert_agree(family, case, case.floats)


@pytest.mark.parametrize(
    "value", [np.nan, -np.nan, np.inf, -np.inf], ids=["nan", "-nan", "inf", "-inf"]
)
@each_kernel
def test_a_kernel_agrees_with_numpy_beyond_the_finite_numbers(family, case, value):
    def unused_in_part(g):
        g.reshape(-1)[: g.size // 2] = 0

    def spoiled(g):
        g.reshape(-1)[g.size // 3] = value

    for position, x in enumerate(case.floats):
        floats = [*case.floats]
        floats[position] = x.copy()
        spoiled(floats[position])
        assert_agree(family, case, floats)
        assert_agree(family, case, floats, unused_in_part)
        assert_agree(family, case, floats, lambda g: g.fill(0))
    assert_agree(family, case, case.floats, spoiled)


@pytest.mark.parametrize("layout", LAYOUTS)
@each_kernel
def test_a_kernel_takes_any_layout_in_memory(family, case, layout):
    floats = [x.astype(np.float32) for x in case.floats]
    with served_by(family):
        assert_layout_is_ignored(case._replace(floats=floats), layout)


@each_kernel
def test_a_kernel_agrees_with_numpy_on_a_stack_of_gradients(family, case):
    first, *others = [x.astype(np.float32) for x in case.floats]

    def some_outputs(x):
        return case.bound(functionals(case))(x, *others).reshape(-1)[:5]

    jacobians = []
    for server in (family, None):
        with served_by(server):
            jacobians.append(np.asarray(ag.func.jacobian(some_outputs)(first)))
    np.testing.assert_allclose(*jacobians, 1e-5, 1e-5, equal_nan=False)


@each_kernel
def test_the_bits_do_not_depend_on_the_workers(family, case):
    runs = []
    for workers in (0, 4):
        ag.configure(workers=workers)
        runs.append([x.tobytes() for x in results(family, case, case.floats)])
    assert runs[0] == runs[1]


@each_kernel
def test_a_replay_of_jit_gives_the_kernels_bits(family, case):
    recorded = ag.func.jit(case.bound(functionals(case)))
    replayed = case._replace(call=lambda F, *args: recorded(*args), constants=())
    results(family, replayed, [x + 1 for x in case.floats])
    runs = [results(family, each, case.floats) for each in (case, replayed)]
    assert [x.tobytes() for x in runs[0]] == [x.tobytes() for x in runs[1]]


@pytest.mark.parametrize("family", ["activations", None])
@pytest.mark.parametrize("function", [F.silu, F.gelu, lambda x: F.gelu(x, "tanh")])
def test_an_activation_in_float32_is_within_a_millionth_of_float64(function, family):
    x = np.concatenate([np.linspace(-20, 20, 20_001), [-1e30, -100, 100, 1e30]]).astype(np.float32)

    def value_and_slope(dtype):
        leaf = ag.tensor(x, dtype, requires_grad=True)
        out = function(leaf)
        return out.numpy(), ag.grad_sync(out, [leaf], np.ones_like(x))[0].numpy()

    with served_by(family):
        np.testing.assert_allclose(value_and_slope("f4"), value_and_slope("f8"), 1e-6, 1e-6)
