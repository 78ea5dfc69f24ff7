"""Sparse constants. Make them with `scipy.sparse`, and multiply with `t @ S` or `ag.matmul`."""

from agrad.scipy.sparse import linalg

__all__ = ["linalg"]
