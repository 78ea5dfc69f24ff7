import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from agrad import func


def cubes(scale, x):
    return scale * np.sum(x**3)


async def later(x):
    return x * x


@func.grad
@func.grad
def curvature(x):
    return x**3


def round_trip(function):
    return pickle.loads(pickle.dumps(function))


@pytest.mark.parametrize("transform", [func.grad, func.jacobian, func.hessian])
def test_a_transform_is_pickled_with_its_options(transform):
    original, x = transform(cubes, argnums=1), np.array([1.0, 2.0])
    assert_allclose(round_trip(original)(2.0, x), original(2.0, x))


def test_a_transform_that_was_used_as_a_decorator_is_pickled():
    assert round_trip(curvature)(2.0) == round_trip(curvature)(2.0) == 12


async def test_a_pickled_transform_of_an_async_function_is_async():
    copy = round_trip(func.value_and_grad(later))
    assert inspect.iscoroutinefunction(copy)
    assert await copy(3.0) == (9, 6)


def test_a_transform_in_a_class_is_a_method():
    class Spring:
        stiffness = 3.0
        force = func.grad(lambda self, x: -self.stiffness * x * x / 2, argnums=1)

    assert Spring().force(2.0) == -6
