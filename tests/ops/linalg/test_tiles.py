"""A large product is cut into tiles, between which short products pass."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agrad as ag
from agrad.ops.linalg import tiles
from tests.support import bits, leaf, noise

LENGTHS = st.integers(1, 60)


@pytest.fixture
def tiny_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_TILE", 20)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128, np.float16, np.int64])
@settings(max_examples=60)
@given(LENGTHS, LENGTHS | st.just(500), LENGTHS, st.sampled_from("CF"))
def test_the_tiles_make_up_the_whole_product(tiny_tiles, dtype, rows, inner, columns, order):
    rng = np.random.default_rng(0)  # small integers, whose sums are exact in any order
    a = rng.integers(-2, 3, (rows, inner)).astype(dtype, order)
    b = rng.integers(-2, 3, (inner, columns)).astype(dtype)
    np.testing.assert_array_equal(tiles.tiled(a, b), a @ b, strict=True)


def test_no_tile_is_over_the_limit(tiny_tiles, monkeypatch):
    whole, seen = tiles.whole, []

    def counted(a, b, out):
        seen.append(tiles._cost(a, b))
        return whole(a, b, out)

    monkeypatch.setattr(tiles, "whole", counted)
    a, b = noise(0, 50, 40), noise(1, 40, 70)
    tiles.tiled(a, b)
    assert max(seen) <= 20
    assert sum(seen) == pytest.approx(tiles._cost(a, b))


async def test_forward_keeps_numpys_bits_and_both_drivers_cut_alike(monkeypatch):
    monkeypatch.setattr(tiles, "_TILE", 50_000)
    x, w = noise(0, 3000, 100), leaf(noise(1, 100, 100))
    assert bits(x @ w) == (x @ w.numpy()).tobytes()
    (awaited,) = await ag.grad(np.tanh(x @ w).sum(), w)
    assert bits(awaited) == bits(ag.grad_sync(np.tanh(x @ w).sum(), w)[0])
