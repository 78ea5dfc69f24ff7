"""`root` and `fixed_point`: SciPy's own find the solution, and give the values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import optimize

from agrad.graph.value import wrap
from agrad.ops.elementwise.rule_helpers import widened
from agrad.ops.shape.creating import asarray
from agrad.primitives.operands import Operand
from agrad.scipy.optimize.implicit import Problem, Root
from agrad.scipy.solvers.closures import Closure, as_tensor, on_arrays
from agrad.tensors.core import Tensor

_MINPACK = ("hybr", "lm")  # these flatten the unknowns, and form the whole Jacobian
_SMALL = 1e-6  # a residual that counts as 0, as a share of the first one plus 1


def root(
    fun: Callable[..., Any],
    x0: Operand,
    args: Any = (),
    method: Any = "hybr",
    jac: Callable[..., Any] | bool | None = None,
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: Any = None,
) -> Any:
    """Solve `fun(x, *args) = 0`. The result is SciPy's, with a tensor for `x`.

    Gradients reach `args` and the tensors that `fun` closes over, and are 0 for `x0`. A failure
    raises.

    >>> a = ag.tensor(4.0, requires_grad=True)
    >>> ag.scipy.optimize.root(lambda x: x * x - a, [1.0]).x.sum().backward_sync()
    >>> round(a.grad.item(), 6)
    0.25
    """
    gives_jacobian, is_minpack = bool(jac) and not callable(jac), method.lower() in _MINPACK
    result: Any = optimize.OptimizeResult()

    def call(function: Any, args: Sequence[Any], x: Tensor) -> Any:
        return function(x, *args)[0] if gives_jacobian else function(x, *args)

    def find(residual: Callable[[Any], Any], args: Sequence[Any], start: Any) -> Any:
        helper: Any = (lambda *given: fun(*given)[1]) if gives_jacobian else jac
        jacobian = (lambda x: on_arrays(helper, x, *args)) if jac else None
        found = optimize.root(residual, start, (), method, jacobian, tol, callback, options)
        if not found.success:
            raise RuntimeError(f"root did not converge: {' '.join(found.message.split())}")
        # Least squares also reports success at a minimum that is no root.
        left = np.linalg.norm(found.fun)
        if method.lower() == "lm" and left > max(tol or 0, _SMALL) * (
            np.linalg.norm(residual(start)) + 1
        ):
            raise RuntimeError(f"root did not converge: it ends with a residual of {left:.3g}.")
        result.update(found)
        return found.x

    start = asarray(x0).ravel() if is_minpack else asarray(x0)
    x = _solve(fun, args if isinstance(args, tuple) else (args,), call, find, start, is_minpack)
    result.x = x
    return result


def fixed_point(
    func: Callable[..., Any],
    x0: Operand,
    args: Sequence[Any] = (),
    xtol: float = 1e-8,
    maxiter: int = 500,
    method: Any = "del2",
) -> Tensor:
    """The `x` that `func(x, *args)` leaves as it is. Gradients and failures are as for `root`."""

    def call(function: Any, args: Sequence[Any], x: Tensor) -> Any:
        return function(x, *args)

    def find(image: Callable[[Any], Any], args: Sequence[Any], start: Any) -> Any:
        return optimize.fixed_point(image, start, (), xtol, maxiter, method)

    return _solve(func, args, call, find, asarray(x0), is_dense=False, is_map=True)


def _solve(
    function: Callable[..., Any],
    args: Sequence[Any],
    call: Callable[..., Any],
    find: Callable[..., Any],
    start: Tensor,
    is_dense: bool,
    is_map: bool = False,
) -> Tensor:
    """Where `function` is 0 or, if it `is_map`, where it equals its argument."""

    def like_unknowns(function: Any, args: Sequence[Any], x: Tensor) -> Tensor:
        residual = as_tensor(call(function, args, x))
        if residual.size != x.size:
            raise ValueError(
                f"the function gives shape {residual.shape} for unknowns of shape {x.shape}. Give "
                "one start value for each number that it returns."
            )
        if residual.dtype.kind == "c" != x.dtype.kind:
            raise TypeError("the function is complex. Pass complex start values.")
        return residual.reshape(x.shape).astype(x.dtype, copy=False)

    def residual(params: Sequence[Tensor], x: Tensor, /, *time: Any) -> Tensor:
        value = closure(params, x.copy())
        return value - x if is_map else value

    def solve(params: Sequence[Tensor], start: Any) -> tuple[Any, Any, Any]:
        def value(x: Any) -> Any:
            return np.array(closure.watch(params, wrap(np.array(x))).numpy())

        first = value(start)
        x = np.array(find(value, closure.args_with(params), start.copy()), start.dtype)
        if not np.isfinite(x).all():
            raise RuntimeError("the solver did not converge: it ends at inf or NaN.")
        points = np.stack([start, x.reshape(start.shape)])
        values = np.stack([first, value(points[1])])
        return points[1], points, values - points if is_map else values

    closure = Closure(function, args, like_unknowns)
    problem = Problem(residual, solve, is_dense)
    x: Tensor = closure.solve(functools.partial(Root.apply, widened(start), problem=problem))[0]
    return x
