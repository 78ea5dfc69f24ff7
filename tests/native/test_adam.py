import numpy as np
import pytest

import agrad as ag
from agrad import native
from agrad.graph.value import wrap
from tests.nn.layouts import LAYOUTS
from tests.support import noise

pytest.importorskip("numba")

SIZE = 400_003  # several pieces, none of which fills its last vector
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, 1e-20, 3e38]


def three_steps(kind, options):
    value, *grads = (noise(seed, SIZE) for seed in range(4))
    value[:64], grads[1][:64] = np.repeat(EDGES, 8), np.tile(EDGES, 8)
    grads[0][64:72] = grads[1][72:80] = EDGES
    w = ag.tensor(value, requires_grad=True)
    optimizer = kind([w], **options)
    for grad in grads:
        w.grad = grad
        optimizer.step()
    state = optimizer.state_dict()["state"][0]
    found = np.stack([x.numpy() for x in (w, state["exp_avg"], state["exp_avg_sq"])])
    return np.where(np.isnan(found), np.nan, found).tobytes()  # the sign of a NaN means nothing


@pytest.mark.parametrize("kind", [ag.optim.Adam, ag.optim.AdamW])
@pytest.mark.parametrize(
    "options",
    [{}, {"lr": 0.1, "betas": (0.0, 0.9), "eps": 0.0, "weight_decay": 0.3, "maximize": True}],
)
def test_the_kernel_has_the_bits_of_numpy(kind, options, monkeypatch):
    family, calls = native._family("adam"), []
    if family is None:
        pytest.skip("the kernels are turned off")
    update = family.update
    monkeypatch.setattr(family, "update", lambda *args: calls.append(1) or update(*args))
    fused = three_steps(kind, options)
    monkeypatch.setitem(native._loaded, "adam", None)
    assert (three_steps(kind, options) == fused, len(calls)) == (True, 3)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_layout_in_memory_changes_no_bit(layout, dtype):
    def stepped(laid_out):
        w = wrap(laid_out(noise(0, 300, 301).astype(dtype)))
        w.requires_grad = True
        optimizer = ag.optim.AdamW([w, empty := ag.tensor([], dtype, requires_grad=True)])
        for seed in (1, 2):
            w.grad, empty.grad = wrap(laid_out(noise(seed, 300, 301).astype(dtype))), np.ones(0)
            optimizer.step()
        return w.numpy().astype(dtype).tobytes()

    assert stepped(LAYOUTS[layout]) == stepped(np.copy)
