"""Exact derivatives at chosen points, for the edges where finite differences say nothing."""

import numpy as np

import agrad as ag


def slopes(function, *values, dtype=float):
    """The gradient of the sum of the result in each argument. The forward may leave its domain."""
    leaves = [ag.tensor(value, dtype, requires_grad=True) for value in values]
    with np.errstate(all="ignore"):
        out = function(*leaves)
    return [grad.numpy() for grad in ag.grad_sync(out, leaves, np.ones(out.shape, out.dtype))]


def slope(function, value, dtype=float):
    return slopes(function, value, dtype=dtype)[0]


def derivatives(function, value, count):
    """The first `count` derivatives at one point."""
    x, found = ag.tensor(value, float, requires_grad=True), []
    with np.errstate(all="ignore"):
        y = function(x)
    for _ in range(count):
        y = ag.grad_sync(y.sum(), [x], create_graph=True)[0] if y.requires_grad else ag.tensor(0.0)
        found.append(y.item())
    return found


def assert_close(actual, expected, rtol=1e-12, atol=0):
    np.testing.assert_allclose(actual, expected, rtol, atol, equal_nan=False)


def leaf(values, dtype=float):
    return ag.tensor(np.array(values, dtype), requires_grad=True)


def derivative(f, values, *indices, dtype=float):
    """The gradient of `f(x).sum()`, differentiated again at each of `indices` in turn."""
    x = leaf(values, dtype)
    (grad,) = ag.grad_sync(f(x).sum(), [x], create_graph=bool(indices))
    for index in indices:
        (grad,) = ag.grad_sync(grad[index], [x], create_graph=True)
    return grad.numpy()


def check(f, values, expected, dtype=float):
    """The gradient of `f(x).sum()` is `expected`, whether or not it is itself recorded."""
    for create_graph in (False, True):
        x = leaf(values, dtype)
        (grad,) = ag.grad_sync(f(x).sum(), [x], create_graph=create_graph)
        expected = np.asarray(expected, dtype)
        tolerance = 4 * np.finfo(dtype).resolution
        np.testing.assert_allclose(grad.numpy(), expected, tolerance, equal_nan=False, strict=True)
