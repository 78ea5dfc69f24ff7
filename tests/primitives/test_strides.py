"""A slice's copy with short gaps behaves as the slice does."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes

from agrad.ops.indexing.keys import as_key, composed
from agrad.primitives.strides import copy_with_gaps

SHAPES = shapes.array_shapes(min_dims=1, max_dims=4, max_side=9)


def sliced(data, array, **options):
    key = as_key(data.draw(shapes.basic_indices(array.shape, **options)))
    key = key if ... in key else (*key, ...)
    return array[key], key


def layout(array):
    flat = array.reshape(-1)
    return array.flags.c_contiguous, array.flags.f_contiguous, np.shares_memory(flat, array)


@settings(max_examples=150)
@given(st.data(), SHAPES)
def test_a_copy_has_the_slices_sums_and_reshapes(data, shape):
    base = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    base = base.transpose(data.draw(st.permutations(range(len(shape)))))
    original, _ = sliced(data, base, allow_newaxis=True)
    copy = copy_with_gaps(original)
    assert not np.shares_memory(copy, base)
    assert (copy.tolist(), copy.sum()) == (original.tolist(), original.sum())
    part, key = sliced(data, original)
    assert (layout(copy), layout(copy[key])) == (layout(original), layout(part))


def test_a_copy_of_a_broadcast_or_of_windows_has_their_values_and_sum():
    base = np.random.default_rng(0).standard_normal((30, 20))
    windows = np.lib.stride_tricks.sliding_window_view(base, 9, 1)
    for original in np.broadcast_to(base[:, ::3], (4, 30, 7)), base[None, :, ::2], windows:
        copy = copy_with_gaps(original)
        assert not np.shares_memory(copy, base)
        assert (copy.tolist(), copy.sum()) == (original.tolist(), original.sum())


@settings(max_examples=150)
@given(st.data(), SHAPES)
def test_a_composed_key_takes_what_its_two_keys_take(data, shape):
    base = np.arange(np.prod(shape)).reshape(shape)
    middle, first = sliced(data, base)
    last, second = sliced(data, middle)
    np.testing.assert_array_equal(base[composed(shape, first, second)], last, strict=True)
