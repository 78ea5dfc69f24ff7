"""ndarray's attributes and methods, put together from their families."""

from agrad.tensor.element_methods import ElementMethods
from agrad.tensor.math_methods import MathMethods
from agrad.tensor.shape_methods import ShapeMethods


class Methods(ShapeMethods, ElementMethods, MathMethods):
    """Each does what the NumPy function of its name does to a tensor."""

    __slots__ = ()
