"""Exact derivatives at chosen points, for the edges where finite differences say nothing."""

import numpy as np

import agrad as ag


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
