"""ndarray's attributes and methods, put together from their families."""

from agrad.tensors.element_methods import ElementMethods
from agrad.tensors.math_methods import MathMethods
from agrad.tensors.shape_methods import ShapeMethods


class Methods(ShapeMethods, ElementMethods, MathMethods):
    """Each does what the NumPy function of its name does to a tensor."""

    __slots__ = ()
