"""The namespace itself."""

import numpy as np
import pytest

import agrad as ag
from tests.ops.derivatives import leaf

xp = ag.tensor(0).__array_namespace__()


def test_every_array_that_it_returns_is_a_tensor():
    x = leaf([2.0, 1.0, 2.0])
    results = [xp.isnan(x), xp.argmax(x), xp.arange(3), xp.eye(2), xp.less(x, 2), *xp.nonzero(x)]
    results += [xp.fft.fftfreq(4), xp.unique_counts(x.detach()).counts, xp.argsort(x)]
    assert {type(result) for result in results} == {ag.Tensor}


def test_operators_still_compare_to_plain_arrays():
    assert type(leaf([1.0]) > 0) is np.ndarray


def test_a_descending_argsort_is_stable():
    assert xp.argsort(leaf([2, 1, 2, 3]), descending=True).tolist() == [3, 0, 2, 1]


def test_a_function_with_no_derivative_refuses_a_recorded_tensor():
    with pytest.raises(ag.NotDifferentiableError):
        xp.nextafter(leaf(1.0), 2.0)


def test_an_unknown_version_or_device_is_refused():
    x = leaf(1.0)
    assert x.to_device("cpu") is x
    with pytest.raises(ValueError, match="1999"):
        x.__array_namespace__(api_version="1999.12")
    with pytest.raises(ValueError, match="gpu"):
        x.to_device("gpu")
