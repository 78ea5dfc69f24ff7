"""A root as one node, whose gradient does not depend on how the root was found.

Where `f(x, p) = 0`, a gradient `g` of `x` becomes `-w df/dp`, for the weights `w` that solve
`w df/dx = g`. Those are the root of another function, and so have derivatives in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from agrad.autograd.function import Function, FunctionContext
from agrad.errors import NotDifferentiableError
from agrad.graph import costs
from agrad.graph.interpreter import interpreting
from agrad.graph.kernels import run_kernel
from agrad.graph.value import wrap
from agrad.scipy.solvers.closures import Explicit, require_same
from agrad.scipy.solvers.pullbacks import (
    Linearization,
    as_reals,
    from_reals,
    giving_way,
    pulled_back,
)
from agrad.tensors.core import Tensor

_DENSE = 64  # unknowns up to which the whole Jacobian takes about as few calls as GMRES would
_RESTART, _RESTARTS = 100, 100  # GMRES keeps so many vectors, and starts again so many times
_NEAR = 1e-2  # how far a Newton step may move a root, as a share of its size


@dataclass(frozen=True)
class Problem:
    """What an equation has besides its tensors.

    Attributes:
        residual: The function, which gives as many numbers as it takes.
        solve: `solve(params, start)` gives the root, then some points and the residuals there.
        is_dense: Whether to form the whole Jacobian, however large.
    """

    residual: Explicit
    solve: Callable[[Sequence[Tensor], Any], tuple[Any, Any, Any]]
    is_dense: bool


class Root(Function):
    """Gives the root, and the probes with which backward checks the function."""

    @staticmethod
    def forward(ctx: FunctionContext, start: Tensor, *params: Tensor, problem: Problem) -> Any:
        with interpreting(None):
            x, points, values = map(wrap, problem.solve(params, np.array(start.numpy())))
        ctx.mark_non_differentiable(points, values)
        ctx.save_for_backward(start, x, points, values, *params)
        ctx.problem = problem
        return x, points, values

    @staticmethod
    @giving_way
    def backward(ctx: FunctionContext, grad: Tensor, *unused: Tensor) -> Any:
        start, x, points, values, *params = ctx.saved_tensors
        problem, wanted = ctx.problem, ctx.needs_input_grad[1:]
        g_start = np.where(False, start, 0)  # a tensor, so that it has a derivative too
        weights, _, _ = Root.apply(
            grad.detach(), grad, x, points, values, *params, problem=_transposed(problem)
        )
        return g_start, *pulled_back(
            lambda *params: problem.residual(params, x.copy()), params, wanted, -weights
        )


def _transposed(problem: Problem) -> Problem:
    """The equation of the weights. Its parameters are `g`, `x`, the probes and the original's."""

    def residual(params: Sequence[Tensor], weights: Tensor, /, *time: Any) -> Tensor:
        grad, x, _, _, *originals = params
        (pulled,) = pulled_back(lambda x: problem.residual(originals, x), [x], [True], weights)
        return pulled - grad  # type: ignore[operator]

    def solve(params: Sequence[Tensor], start: Any) -> tuple[Any, Any, Any]:
        grad, x, points, values = (param.numpy() for param in params[:4])
        f = Linearization(problem.residual, params[4:], [False] * len(params[4:]), x)
        with np.errstate(all="ignore"):
            out = f.record(x)
            if len(points):
                require_same(values, np.stack([f.value(point) for point in points]))
            weights = _weights(f, out, grad, problem.is_dense)
            is_off = _is_no_root(f, x, out.numpy(), grad, weights)
        if is_off:
            raise NotDifferentiableError(
                "the solver stopped at a point that is no root, so it has no gradient. Try other "
                "start values, another method or a tighter tolerance."
            )
        return weights, np.empty(0), np.empty(0)

    return Problem(residual, solve, problem.is_dense)


def _is_no_root(f: Linearization, x: Any, residual: Any, grad: Any, weights: Any) -> bool:
    """Whether a Newton step would change the loss, or its gradient, by much."""
    size, length = np.linalg.norm(x), np.linalg.norm(grad)
    step = np.vdot(weights, residual).real / length  # the part of it that lies along `grad`
    if not abs(step) > _NEAR * size:
        return False
    if abs(step) > _NEAR * (size + 1):
        return True
    # Either the root is 0, which is fine, or it is too small for the solver's absolute tolerance.
    # Only then does the Jacobian change on the way. Half of the way stays clear of a kink at 0.
    nearer = np.asarray(x - step / 2 * grad / length)
    pulled = f.pull(f.record(nearer), weights)[0]
    return bool(np.linalg.norm(pulled - grad) > _NEAR * length)


def _weights(f: Linearization, out: Tensor, grad: Any, is_dense: bool) -> Any:
    target, size = as_reals([grad]), np.max(np.abs(grad), initial=0)
    count = len(target)
    if not 0 < size < np.inf:
        return np.full_like(grad, np.nan if size else 0)

    def pulled(vector: Any) -> Any:
        return as_reals(f.pull(out, *from_reals(vector.ravel(), [grad])))

    if is_dense or count <= _DENSE:
        matrix = np.stack([pulled(np.eye(1, count, i)) for i in range(count)], axis=1)
        try:
            found = run_kernel("solve", 2 * costs.FLOP * count**3, np.linalg.solve, matrix, target)
        except np.linalg.LinAlgError:
            raise NotDifferentiableError(
                "the function's Jacobian is singular at the root, which so has no gradient. Remove "
                "equations that follow from the others, and unknowns that they leave free."
            ) from None
    else:
        tolerance = np.finfo(np.result_type(out.dtype, np.float32)).eps ** (2 / 3)
        operator = LinearOperator((count, count), pulled, dtype=float)
        found, failed = gmres(
            operator, target / size, rtol=tolerance, restart=_RESTART, maxiter=_RESTARTS
        )
        if failed:
            raise RuntimeError(
                "the linear system of the root's gradient did not converge. With method='hybr', "
                "`root` solves it directly."
            )
        found = found * size
    return from_reals(found, [grad])[0].astype(grad.dtype)
