"""`scipy.optimize`'s root finders, differentiable by the implicit function theorem."""

from agrad.scipy.optimize.interfaces import fixed_point, root

__all__ = ["fixed_point", "root"]
