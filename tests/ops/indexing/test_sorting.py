import numpy as np
import pytest

from tests.ops.derivatives import check, derivative


def test_ties_share_the_gradient():
    check(lambda x: np.sort(x) * [1, 2, 4, 8], [5, 1, 5, 0], [6, 2, 6, 1])


def test_equal_elements_in_different_lanes_do_not_tie():
    check(lambda x: np.sort(x, 0) * [[1, 2], [4, 8]], [[3, 9], [0, 3]], [[4, 8], [1, 2]])


def test_nans_tie_with_each_other():
    check(lambda x: np.sort(x) * [1, 2, 4], [np.nan, 1, np.nan], [3, 1, 3])


def test_the_last_in_order_has_the_derivatives_of_the_maximum():
    for taken in [(), (0,)]:
        np.testing.assert_allclose(
            derivative(lambda x: np.sort(x)[-1] ** 3, [5, 1, 5], *taken),
            derivative(lambda x: np.max(x) ** 3, [5, 1, 5], *taken),
        )


def test_the_gradient_of_partition_follows_numpys_own_arrangement():
    x = np.random.default_rng(0).permutation(1000).astype(float)
    arranged = np.partition(x, 300)
    check(lambda t: np.partition(t, 300) * arranged, x, x)


def test_sorting_nothing_has_an_empty_gradient():
    check(np.sort, np.zeros((2, 0)), np.zeros((2, 0)))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.5.0", reason="new in NumPy 2.5")
def test_a_descending_sort_sends_each_gradient_to_its_element():
    def weighted(x):
        return np.sort(x, descending=True) * [1, 2, 4, 8, 16]

    check(weighted, [1, 5, np.nan, 3, 5], [8, 1.5, 16, 4, 1.5])
