"""`odeint` and `solve_ivp`: SciPy's own solve forward, and give the values."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import integrate
from scipy.optimize import OptimizeResult

from agrad.ops.elementwise.rule_helpers import widened
from agrad.ops.shape.creating import asarray
from agrad.primitives.operands import Operand
from agrad.scipy.integrate.adjoint import Problem, solution
from agrad.scipy.integrate.stepping import Method
from agrad.scipy.solvers.closures import Closure, as_tensor, on_arrays
from agrad.tensors.core import Tensor

_ODEINT_TOLERANCE = 1.49012e-8
_IVP_DEFAULTS = {"rtol": 1e-3, "atol": 1e-6, "max_step": np.inf}
_NONE_CHOSEN = np.empty(0)


def odeint(
    func: Callable[..., Any],
    y0: Operand,
    t: Operand,
    args: tuple[Any, ...] = (),
    Dfun: Callable[..., Any] | None = None,
    col_deriv: bool = False,
    full_output: bool = False,
    *more: Any,
    tfirst: bool = False,
    **options: Any,
) -> Any:
    """The solution of `y' = func(y, t, *args)` at the times `t`, one row for each.

    Gradients reach `y0`, `t`, `args` and the tensors that `func` closes over. A failure raises.

    >>> rate = ag.tensor(0.5, requires_grad=True)
    >>> path = ag.scipy.integrate.odeint(lambda y, t: -rate * y, 1.0, [0.0, 2.0])
    >>> np.log(path[-1, 0]).backward_sync()
    >>> round(rate.grad.item(), 6)
    -2.0
    """
    settings = inspect.signature(integrate.odeint).bind(*[None] * 7, *more, **options).arguments
    report: dict[str, Any] = {}

    def call(function: Any, args: Sequence[Any], y: Any, t: Any) -> Any:
        return function(t, y, *args) if tfirst else function(y, t, *args)

    def solve(rate: Any, params: Sequence[Tensor], y0: Any, times: Any) -> tuple[Any, Any, bool]:
        jacobian = Dfun and (lambda t, y: on_arrays(call, Dfun, closure.args_with(params), y, t))
        states, found = integrate.odeint(  # type: ignore[call-overload]
            rate, y0, times, (), jacobian, col_deriv, True, *more, tfirst=True, **options
        )
        if found["message"] != "Integration successful." and times.min() != times.max():
            raise RuntimeError(f"odeint did not reach the last time: {found['message']}")
        report.update(found)
        return states, _NONE_CHOSEN, bool(found["nje"].any())

    def method(params: Sequence[Tensor], is_stiff: bool) -> Method:
        rtol, atol = (
            _ODEINT_TOLERANCE if settings.get(x) is None else settings[x] for x in ("rtol", "atol")
        )
        gaps = np.diff(np.unique(settings["tcrit"])) if settings.get("tcrit") is not None else ()
        return Method(
            _for_lsoda(is_stiff), rtol, atol, min([settings.get("hmax") or np.inf, *gaps])
        )

    closure, start = Closure(func, args, _like_state(call)), np.atleast_1d(widened(asarray(y0)))
    if start.dtype.kind == "c":
        raise TypeError("odeint takes real start values. For complex ones, use solve_ivp.")
    states, _ = _solve(closure, solve, method, start, _times(t))
    return (states, report) if full_output else states


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Operand,
    y0: Operand,
    method: Any = "RK45",
    t_eval: Operand | None = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Sequence[Any] | None = None,
    **options: Any,
) -> Any:
    """Solve `y' = fun(t, y, *args)`. The result is SciPy's, with tensors for `t` and `y`.

    Gradients reach `y0`, the times, `args` and the tensors that `fun` closes over. A failure
    raises. There are no `events` and no `dense_output`.
    """
    if dense_output or events is not None:
        raise NotImplementedError(
            "agrad's solve_ivp has no `events` and no `dense_output`, whose results would carry no "
            "gradient. Pass the times that you need as `t_eval`."
        )
    span = _times(t_span)
    result: Any = OptimizeResult()
    if span.shape != (2,):
        raise ValueError(f"`t_span` must be (first time, last time), not of shape {span.shape}.")

    def call(function: Any, args: Sequence[Any], y: Any, t: Any) -> Any:
        return function(t, y[:, None] if vectorized else y, *args)

    def jacobian_options(params: Sequence[Tensor]) -> dict[str, Any]:
        given: dict[str, Any] = {
            name: options[name] for name in ("jac", "jac_sparsity") if name in options
        }
        if callable(jac := given.get("jac")):
            given["jac"] = lambda t, y: on_arrays(jac, t, y, *closure.args_with(params))
        return given

    def solve(rate: Any, params: Sequence[Tensor], y0: Any, times: Any) -> tuple[Any, Any, bool]:
        wanted = None if t_eval is None else times[1:]
        repeats_end = wanted is not None and len(wanted) > 1 and times[-2] == times[-1]
        found = integrate.solve_ivp(
            rate,
            (times[0], times[-1]),
            y0,
            method,
            times[1:-1] if repeats_end else wanted,
            **options | jacobian_options(params),
        )
        if not found.success:
            raise RuntimeError(f"solve_ivp did not reach the last time: {found.message}")
        result.update(found)
        if wanted is None:
            return found.y.T, found.t[1:-1], found.njev > 0
        states = np.vstack([y0, found.y.T, *[found.y[:, -1]] * bool(repeats_end)])
        return states, _NONE_CHOSEN, found.njev > 0

    def for_backward(params: Sequence[Tensor], is_stiff: bool) -> Method:
        solver = getattr(integrate, method) if isinstance(method, str) else method
        solver = _for_lsoda(is_stiff) if solver is integrate.LSODA else solver
        settings = (options.get(name, default) for name, default in _IVP_DEFAULTS.items())
        chosen = Method(solver, *settings)
        banded = "lband" in options or "uband" in options  # a form that only LSODA knows
        return (
            chosen._replace(jacobian=jacobian_options(params))
            if chosen.is_implicit and not banded
            else chosen
        )

    times = span if t_eval is None else np.concatenate([span[:1], _times(t_eval), span[1:]])
    closure = Closure(fun, () if args is None else args, _like_state(call))
    states, times = _solve(closure, solve, for_backward, widened(asarray(y0)), times)
    rows = slice(None) if t_eval is None else slice(1, -1)
    result.t, result.y = times[rows], states[rows].T
    return result


def _for_lsoda(is_stiff: bool) -> Any:
    """What backward uses in LSODA's place, since no other task may run below its compiled code."""
    return integrate.Radau if is_stiff else integrate.DOP853


def _times(times: Operand) -> Any:
    found = widened(asarray(times))
    if found.ndim != 1 or found.dtype.kind == "c":
        raise ValueError(f"times must be a vector of real numbers, not of shape {found.shape}.")
    return found


def _like_state(call: Callable[..., Any]) -> Callable[..., Any]:
    """Make a call give one number for each of the state's."""

    def checked(function: Any, args: Sequence[Any], y: Tensor, t: Any) -> Tensor:
        shape, kind = y.shape, y.dtype.kind
        rate = as_tensor(call(function, args, y, t))
        if rate.size != y.size:
            raise ValueError(f"the state has shape {shape}, but its derivative {rate.shape}.")
        if rate.dtype.kind == "c" != kind:
            raise TypeError("the derivative is complex. Give solve_ivp complex start values.")
        return rate if rate.shape == shape else rate.reshape(shape)

    return checked


def _solve(closure: Closure, solve: Any, method: Any, y0: Any, times: Any) -> tuple[Any, Any]:
    if y0.ndim != 1:
        raise ValueError(
            f"`y0` must be a vector, not of shape {y0.shape}. Pass y0.ravel(), and reshape the "
            "state inside the function."
        )
    problem = Problem(closure, closure.watch, solve, method)
    return closure.solve(functools.partial(solution, problem, y0, times))
