"""Python's operators, with the tensor on either side."""

from __future__ import annotations

from typing import Any, Self

from agrad.graph.value import Result, plain
from agrad.ops.arithmetic import add, divide, multiply, negative, power, subtract
from agrad.ops.operands import Operand
from agrad.ops.products import matmul
from agrad.tensor.writes import Writes


class Operators(Writes):
    __slots__ = ()

    def __neg__(self) -> Result:
        return negative(self)

    def __hash__(self) -> int:
        return id(self)

    def __add__(self, other: Operand) -> Result:
        return add(self, other)

    def __radd__(self, other: Operand) -> Result:
        return add(other, self)

    def __iadd__(self, other: Operand) -> Self:
        return self._update(add, other)

    def __sub__(self, other: Operand) -> Result:
        return subtract(self, other)

    def __rsub__(self, other: Operand) -> Result:
        return subtract(other, self)

    def __isub__(self, other: Operand) -> Self:
        return self._update(subtract, other)

    def __mul__(self, other: Operand) -> Result:
        return multiply(self, other)

    def __rmul__(self, other: Operand) -> Result:
        return multiply(other, self)

    def __imul__(self, other: Operand) -> Self:
        return self._update(multiply, other)

    def __truediv__(self, other: Operand) -> Result:
        return divide(self, other)

    def __rtruediv__(self, other: Operand) -> Result:
        return divide(other, self)

    def __itruediv__(self, other: Operand) -> Self:
        return self._update(divide, other)

    def __pow__(self, other: Operand) -> Result:
        return power(self, other)

    def __rpow__(self, other: Operand) -> Result:
        return power(other, self)

    def __ipow__(self, other: Operand) -> Self:
        return self._update(power, other)

    def __matmul__(self, other: Operand) -> Result:
        return matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Result:
        return matmul(other, self)

    def __imatmul__(self, other: Operand) -> Self:
        return self._update(matmul, other)

    def __eq__(self, other: object) -> Any:
        return self._data == plain(other)

    def __ne__(self, other: object) -> Any:
        return self._data != plain(other)

    def __lt__(self, other: object) -> Any:
        return self._data < plain(other)

    def __le__(self, other: object) -> Any:
        return self._data <= plain(other)

    def __gt__(self, other: object) -> Any:
        return self._data > plain(other)

    def __ge__(self, other: object) -> Any:
        return self._data >= plain(other)
