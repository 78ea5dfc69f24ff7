"""Python's operators, with the tensor on either side.

Those that have no gradient to carry (comparisons, `//` and the bitwise ones) give plain results.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from agrad.graph.scalars import is_scalar
from agrad.graph.value import Tensor, Value, plain
from agrad.modes import MODE
from agrad.ops.elementwise import arithmetic
from agrad.ops.elementwise.arithmetic import add, divide, multiply, power, remainder, subtract
from agrad.ops.linalg.products import matmul
from agrad.primitives.constant_op import ConstantOp
from agrad.primitives.operands import Operand, as_tensors, operand, unwrapped
from agrad.tensors.writes import Writes


def _constant(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An operator that has no gradient to carry, with a fast path as the ufuncs have."""
    op = ConstantOp(function.__name__, function, elementwise=True)
    return lambda x, y: function(unwrapped(x), unwrapped(y)) if MODE.get().unwatched else op(x, y)


_eq, _ne = _constant(operator.eq), _constant(operator.ne)
_lt, _le = _constant(operator.lt), _constant(operator.le)
_gt, _ge = _constant(operator.gt), _constant(operator.ge)
_and, _or, _xor = _constant(operator.and_), _constant(operator.or_), _constant(operator.xor)
_lshift, _rshift = _constant(operator.lshift), _constant(operator.rshift)
_floordiv = _constant(operator.floordiv)
_invert = ConstantOp("invert", operator.invert, elementwise=True)


def _on_the_left(function: Callable[[Any, Any], Tensor]) -> Callable[[Value, Operand], Tensor]:
    """An operator that, like an array's, leaves to the other operand what NumPy must not touch."""

    def method(self: Value, other: Operand) -> Any:
        try:
            return function(self, other)
        except TypeError:
            if getattr(other, "__array_ufunc__", True) is None:
                return NotImplemented
            raise

    return method


def _power(x: Value, y: Any) -> Tensor:
    # The shortcuts that an array takes, so that the values are the same to the last bit.
    if type(y) is int and y == 2:
        return arithmetic.square(x)
    if type(y) is float and y == 0.5 and x._array.dtype.kind in "fc":
        return arithmetic.sqrt(x)
    return power(x, y)


class Operators(Writes):
    """Arithmetic, comparisons and bitwise operators."""

    __slots__ = ()

    def __neg__(self) -> Tensor:
        return arithmetic.negative(self)

    def __pos__(self) -> Tensor:
        return arithmetic.positive(self)

    def __abs__(self) -> Tensor:
        return arithmetic.absolute(self)

    __add__ = _on_the_left(add)
    __sub__ = _on_the_left(subtract)
    __mul__ = _on_the_left(multiply)
    __truediv__ = _on_the_left(divide)
    __mod__ = _on_the_left(remainder)
    __pow__ = _on_the_left(_power)
    __matmul__ = _on_the_left(matmul)

    def __radd__(self, other: Operand) -> Tensor:
        return add(other, self)

    def __rsub__(self, other: Operand) -> Tensor:
        return subtract(other, self)

    def __rmul__(self, other: Operand) -> Tensor:
        return multiply(other, self)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return divide(other, self)

    def __rmod__(self, other: Operand) -> Tensor:
        return remainder(other, self)

    def __rpow__(self, other: Operand) -> Tensor:
        return power(other, self)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return matmul(other, self)

    def __iadd__(self, other: Operand) -> Tensor:
        return self._in_place(add, other)

    def __isub__(self, other: Operand) -> Tensor:
        return self._in_place(subtract, other)

    def __imul__(self, other: Operand) -> Tensor:
        return self._in_place(multiply, other)

    def __itruediv__(self, other: Operand) -> Tensor:
        return self._in_place(divide, other)

    def __imod__(self, other: Operand) -> Tensor:
        return self._in_place(remainder, other)

    def __ipow__(self, other: Operand) -> Tensor:
        return self._in_place(_power, other)

    def __imatmul__(self, other: Operand) -> Tensor:
        return self._in_place(matmul, other)

    def __divmod__(self, other: Operand) -> tuple[Any, Tensor]:
        return arithmetic.divmod(self, other)

    def __rdivmod__(self, other: Operand) -> tuple[Any, Tensor]:
        return arithmetic.divmod(other, self)

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> Any:
        return _eq(self, other)

    def __ne__(self, other: object) -> Any:
        return _ne(self, other)

    def __lt__(self, other: object) -> Any:
        return _lt(self, other)

    def __le__(self, other: object) -> Any:
        return _le(self, other)

    def __gt__(self, other: object) -> Any:
        return _gt(self, other)

    def __ge__(self, other: object) -> Any:
        return _ge(self, other)

    def __contains__(self, item: object) -> bool:
        return bool(np.any(self == item))

    def __invert__(self) -> Any:
        return _invert(self)

    def __floordiv__(self, other: Operand) -> Any:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Operand) -> Any:
        return _floordiv(other, self)

    def __ifloordiv__(self, other: Operand) -> Tensor:
        return self._in_place_values(_floordiv, other)

    def __and__(self, other: Operand) -> Any:
        return _and(self, other)

    def __rand__(self, other: Operand) -> Any:
        return _and(other, self)

    def __iand__(self, other: Operand) -> Tensor:
        return self._in_place_values(_and, other)

    def __or__(self, other: Operand) -> Any:
        return _or(self, other)

    def __ror__(self, other: Operand) -> Any:
        return _or(other, self)

    def __ior__(self, other: Operand) -> Tensor:
        return self._in_place_values(_or, other)

    def __xor__(self, other: Operand) -> Any:
        return _xor(self, other)

    def __rxor__(self, other: Operand) -> Any:
        return _xor(other, self)

    def __ixor__(self, other: Operand) -> Tensor:
        return self._in_place_values(_xor, other)

    def __lshift__(self, other: Operand) -> Any:
        return _lshift(self, other)

    def __rlshift__(self, other: Operand) -> Any:
        return _lshift(other, self)

    def __ilshift__(self, other: Operand) -> Tensor:
        return self._in_place_values(_lshift, other)

    def __rshift__(self, other: Operand) -> Any:
        return _rshift(self, other)

    def __rrshift__(self, other: Operand) -> Any:
        return _rshift(other, self)

    def __irshift__(self, other: Operand) -> Tensor:
        return self._in_place_values(_rshift, other)

    def _in_place(self, function: Callable[[Any, Any], Tensor], other: Operand) -> Tensor:
        if is_scalar(self):  # see Note [Scalars]
            return function(self, other)
        return cast(Tensor, self._update(function, other))

    def _in_place_values(self, function: Callable[[Any, Any], Any], other: Operand) -> Tensor:
        return self._in_place(lambda x, y: as_tensors(operand(function(x, y))), plain(other))
