"""Arithmetic on elements."""

import numpy as np

from agrad.ops.ufuncs import binary, unary

__all__ = ["add", "divide", "maximum", "multiply", "negative", "power", "sqrt", "subtract"]

add = binary(np.add, lambda g: g, lambda g: g, cost=0.5, finite=True)
subtract = binary(np.subtract, lambda g: g, lambda g: -g, cost=0.5, finite=True)
multiply = binary(np.multiply, lambda g, y: g * y, lambda g, x: g * x, cost=1)
divide = binary(np.divide, lambda g, y: g / y, lambda g, y, out: -g * out / y)
negative = unary(np.negative, lambda g: -g, cost=0.5, finite=True)
sqrt = unary(np.sqrt, lambda g, out: g / (2 * out))
power = binary(
    np.power, lambda g, x, y: g * y * x ** (y - 1), lambda g, x, out: g * out * np.log(x), cost=8
)
maximum = binary(
    np.maximum,
    lambda g, x, y: g * ((x > y) + 0.5 * (x == y)),
    lambda g, x, y: g * ((y > x) + 0.5 * (x == y)),
)
