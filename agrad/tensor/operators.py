"""Python's operators, with the tensor on either side.

Those that have no gradient to carry (comparisons, `//` and the bitwise ones) give plain results.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, cast

from agrad.graph.scalars import is_scalar
from agrad.graph.value import Result, Value, plain, wrap
from agrad.ops import arithmetic
from agrad.ops.arithmetic import add, divide, multiply, power, remainder, subtract
from agrad.ops.operands import Operand, contains_tensor, numeric_array
from agrad.ops.products import matmul
from agrad.tensor.writes import Writes


def _values(x: Any) -> Any:
    """`x` with its tensors replaced by their arrays, for a result that has no gradient."""
    if isinstance(x, list | tuple) and contains_tensor(x):
        return [_values(item) for item in x]
    return plain(x)


def _on_the_left(function: Callable[[Any, Any], Result]) -> Callable[[Value, Operand], Result]:
    """An operator that, like an array's, leaves to the other operand what NumPy must not touch."""

    def method(self: Value, other: Operand) -> Any:
        try:
            return function(self, other)
        except TypeError:
            if getattr(other, "__array_ufunc__", True) is None:
                return NotImplemented
            raise

    return method


def _power(x: Value, y: Any) -> Result:
    # The shortcuts that an array takes, so that the values are the same to the last bit.
    if type(y) is int and y == 2:
        return arithmetic.square(x)
    if type(y) is float and y == 0.5 and x._data.dtype.kind in "fc":
        return arithmetic.sqrt(x)
    return power(x, y)


class Operators(Writes):
    """Arithmetic, comparisons and bitwise operators."""

    __slots__ = ()

    def __neg__(self) -> Result:
        return arithmetic.negative(self)

    def __pos__(self) -> Result:
        return arithmetic.positive(self)

    def __abs__(self) -> Result:
        return arithmetic.absolute(self)

    __add__ = _on_the_left(add)
    __sub__ = _on_the_left(subtract)
    __mul__ = _on_the_left(multiply)
    __truediv__ = _on_the_left(divide)
    __mod__ = _on_the_left(remainder)
    __pow__ = _on_the_left(_power)
    __matmul__ = _on_the_left(matmul)

    def __radd__(self, other: Operand) -> Result:
        return add(other, self)

    def __rsub__(self, other: Operand) -> Result:
        return subtract(other, self)

    def __rmul__(self, other: Operand) -> Result:
        return multiply(other, self)

    def __rtruediv__(self, other: Operand) -> Result:
        return divide(other, self)

    def __rmod__(self, other: Operand) -> Result:
        return remainder(other, self)

    def __rpow__(self, other: Operand) -> Result:
        return power(other, self)

    def __rmatmul__(self, other: Operand) -> Result:
        return matmul(other, self)

    def __iadd__(self, other: Operand) -> Result:
        return self._in_place(add, other)

    def __isub__(self, other: Operand) -> Result:
        return self._in_place(subtract, other)

    def __imul__(self, other: Operand) -> Result:
        return self._in_place(multiply, other)

    def __itruediv__(self, other: Operand) -> Result:
        return self._in_place(divide, other)

    def __imod__(self, other: Operand) -> Result:
        return self._in_place(remainder, other)

    def __ipow__(self, other: Operand) -> Result:
        return self._in_place(_power, other)

    def __imatmul__(self, other: Operand) -> Result:
        return self._in_place(matmul, other)

    def __divmod__(self, other: Operand) -> tuple[Any, Result]:
        return arithmetic.divmod(self, other)

    def __rdivmod__(self, other: Operand) -> tuple[Any, Result]:
        return arithmetic.divmod(other, self)

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> Any:
        return self._data == _values(other)

    def __ne__(self, other: object) -> Any:
        return self._data != _values(other)

    def __lt__(self, other: object) -> Any:
        return self._data < _values(other)

    def __le__(self, other: object) -> Any:
        return self._data <= _values(other)

    def __gt__(self, other: object) -> Any:
        return self._data > _values(other)

    def __ge__(self, other: object) -> Any:
        return self._data >= _values(other)

    def __contains__(self, item: object) -> bool:
        return _values(item) in self._data

    def __invert__(self) -> Any:
        return ~self._data

    def __floordiv__(self, other: Operand) -> Any:
        return self._data // _values(other)

    def __rfloordiv__(self, other: Operand) -> Any:
        return _values(other) // self._data

    def __ifloordiv__(self, other: Operand) -> Result:
        return self._in_place_values(operator.floordiv, other)

    def __and__(self, other: Operand) -> Any:
        return self._data & _values(other)

    def __rand__(self, other: Operand) -> Any:
        return _values(other) & self._data

    def __iand__(self, other: Operand) -> Result:
        return self._in_place_values(operator.and_, other)

    def __or__(self, other: Operand) -> Any:
        return self._data | _values(other)

    def __ror__(self, other: Operand) -> Any:
        return _values(other) | self._data

    def __ior__(self, other: Operand) -> Result:
        return self._in_place_values(operator.or_, other)

    def __xor__(self, other: Operand) -> Any:
        return self._data ^ _values(other)

    def __rxor__(self, other: Operand) -> Any:
        return _values(other) ^ self._data

    def __ixor__(self, other: Operand) -> Result:
        return self._in_place_values(operator.xor, other)

    def __lshift__(self, other: Operand) -> Any:
        return self._data << _values(other)

    def __rlshift__(self, other: Operand) -> Any:
        return _values(other) << self._data

    def __ilshift__(self, other: Operand) -> Result:
        return self._in_place_values(operator.lshift, other)

    def __rshift__(self, other: Operand) -> Any:
        return self._data >> _values(other)

    def __rrshift__(self, other: Operand) -> Any:
        return _values(other) >> self._data

    def __irshift__(self, other: Operand) -> Result:
        return self._in_place_values(operator.rshift, other)

    def _in_place(self, function: Callable[[Any, Any], Result], other: Operand) -> Result:
        if is_scalar(self):  # see Note [Scalars]
            return function(self, other)
        return cast("Result", self._update(function, other))

    def _in_place_values(self, function: Callable[[Any, Any], Any], other: Operand) -> Result:
        return self._in_place(
            lambda x, y: wrap(numeric_array(function(x._data, y))), _values(other)
        )
