"""ndarray's methods that compute: reductions, scans, products and the parts of complex numbers."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from agrad.graph.value import Tensor, Value
from agrad.ops.reductions import basic
from agrad.primitives.operands import Axis, Operand
from agrad.tensors.dispatch import call


class MathMethods(Value):
    """Arithmetic. What is constant almost everywhere comes back as a plain array."""

    __slots__ = ()

    @property
    def real(self) -> Tensor:
        """The real part."""
        return call(np.real, self)

    @real.setter
    def real(self, values: Operand) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return call(np.imag, self)

    @imag.setter
    def imag(self, values: Operand) -> None:
        if self._array.dtype.kind != "c":
            raise TypeError("a real tensor has no imaginary part to set. Use t.astype(complex).")
        self.imag[...] = values

    def conjugate(self) -> Tensor:
        """The complex conjugate. That of real numbers is the tensor itself, as for an array."""
        if self._array.dtype.kind != "c":
            return cast(Tensor, self)
        return call(np.conjugate, self)

    conj = conjugate

    def sum(
        self,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Operand | None = None,
    ) -> Tensor:
        """Add up along axes."""
        if out is None and initial is None and where is None:
            return basic.sum(self, axis, dtype, keepdims=keepdims)
        return call(
            np.sum, self, axis, dtype, out=out, keepdims=keepdims, initial=initial, where=where
        )

    def prod(
        self,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Operand | None = None,
    ) -> Tensor:
        """Multiply along axes."""
        return call(
            np.prod, self, axis, dtype, out=out, keepdims=keepdims, initial=initial, where=where
        )

    def mean(
        self,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        where: Operand | None = None,
    ) -> Tensor:
        """The mean along axes."""
        if dtype is None and out is None and where is None:
            return basic.mean(self, axis, keepdims=keepdims)
        return call(np.mean, self, axis, dtype, out=out, keepdims=keepdims, where=where)

    def var(
        self,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Operand | None = None,
        mean: Operand | None = None,
    ) -> Tensor:
        """The variance along axes."""
        return call(
            np.var, self, axis, dtype, out=out, ddof=ddof, keepdims=keepdims, where=where, mean=mean
        )

    def std(
        self,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Operand | None = None,
        mean: Operand | None = None,
    ) -> Tensor:
        """The standard deviation along axes."""
        return call(
            np.std, self, axis, dtype, out=out, ddof=ddof, keepdims=keepdims, where=where, mean=mean
        )

    def max(
        self,
        axis: Axis = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Operand | None = None,
    ) -> Tensor:
        """The largest along axes. Ties share the gradient evenly."""
        return call(np.max, self, axis, out=out, keepdims=keepdims, initial=initial, where=where)

    def min(
        self,
        axis: Axis = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Operand | None = None,
    ) -> Tensor:
        """The smallest along axes. Ties share the gradient evenly."""
        return call(np.min, self, axis, out=out, keepdims=keepdims, initial=initial, where=where)

    def all(
        self,
        axis: Axis = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        where: Operand | None = None,
    ) -> Any:
        """Whether every element is true."""
        return call(np.all, self, axis, out=out, keepdims=keepdims, where=where)

    def any(
        self,
        axis: Axis = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        where: Operand | None = None,
    ) -> Any:
        """Whether some element is true."""
        return call(np.any, self, axis, out=out, keepdims=keepdims, where=where)

    def cumsum(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None
    ) -> Tensor:
        """The running sum along an axis."""
        return call(np.cumsum, self, axis, dtype, out=out)

    def cumprod(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None
    ) -> Tensor:
        """The running product along an axis."""
        return call(np.cumprod, self, axis, dtype, out=out)

    def clip(
        self, min: Operand | None = None, max: Operand | None = None, out: Any = None
    ) -> Tensor:
        """Limit the values to an interval."""
        return call(np.clip, self, min, max, out=out)

    def round(self, decimals: int = 0, out: Any = None) -> Any:
        """Round to so many decimals."""
        return call(np.round, self, decimals, out=out)

    def dot(self, other: Operand, /, out: Any = None) -> Tensor:
        """The dot product."""
        return call(np.dot, self, other, out=out)

    def trace(
        self,
        offset: int = 0,
        axis1: int = 0,
        axis2: int = 1,
        dtype: DTypeLike | None = None,
        out: Any = None,
    ) -> Tensor:
        """The sum along a diagonal."""
        return call(np.trace, self, offset, axis1, axis2, dtype, out=out)
