import numpy as np
import pytest

import agrad as ag


@pytest.fixture
def x():
    return ag.tensor([[1.0, 5.0, 5.0]], requires_grad=True)


def test_ties_share_the_gradient_of_a_maximum_pad(x):
    np.pad(x, {1: 1}, "maximum").sum().backward_sync()
    assert x.grad.tolist() == [[1, 2, 2]]


def test_a_function_as_the_mode_works_only_when_nothing_is_recorded(x):
    def sevens(vector, widths, axis, options):
        vector[: widths[0]] = 7

    assert np.pad(x.detach()[0], (1, 0), sevens).tolist() == [7, 1, 5, 5]
    with pytest.raises(ag.NotDifferentiableError, match="named mode"):
        np.pad(x, 1, sevens)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad_width": -1}, "negative"),
        ({"pad_width": 1, "mode": "mirror"}, "must be one of"),
        ({"pad_width": 1, "mode": "edge", "constant_values": 1}, "takes no keyword"),
    ],
)
def test_a_bad_argument_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        np.pad(x, **options)
