"""Statistics."""

from agrad.ops.variances import nanstd, nanvar, std, var

__all__ = ["nanstd", "nanvar", "std", "var"]
