"""The transforms that give a whole matrix of derivatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from agrad.func import trees
from agrad.func.levels import Passes, must_record
from agrad.func.matrices import Method, by_columns, by_rows, by_the_cheaper
from agrad.func.runs import Argnums, Run, transform_of
from agrad.func.signatures import (
    AnyFunction,
    AsyncFunction,
    AsyncOnArrays,
    OnArrays,
    PlainFunction,
)


@overload
def jacobian(fun: PlainFunction) -> OnArrays: ...
@overload
def jacobian(fun: AsyncFunction) -> AsyncOnArrays: ...
@overload
def jacobian(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction: ...
def jacobian(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Make a function that returns the Jacobian of `fun`, of shape `output.shape + input.shape`.

    It runs `fun` once, and is then `jacrev` or `jacfwd`, whichever the shapes make cheaper. Each
    output is replaced by the containers of the input. The arguments are those of `grad`.

    >>> ag.func.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return transform_of(jacobian, fun, argnums, has_aux, _finishing(by_the_cheaper))


@overload
def jacrev(fun: PlainFunction) -> OnArrays: ...
@overload
def jacrev(fun: AsyncFunction) -> AsyncOnArrays: ...
@overload
def jacrev(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction: ...
def jacrev(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Like `jacobian`, always by rows. That suits a function with fewer outputs than inputs."""
    return transform_of(jacrev, fun, argnums, has_aux, _finishing(by_rows))


@overload
def jacfwd(fun: PlainFunction) -> OnArrays: ...
@overload
def jacfwd(fun: AsyncFunction) -> AsyncOnArrays: ...
@overload
def jacfwd(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction: ...
def jacfwd(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Like `jacobian`, always by columns. That suits a function with fewer inputs than outputs.

    Like `jvp`, it needs the backward of a `Function` in `fun` to be differentiable.
    """
    return transform_of(jacfwd, fun, argnums, has_aux, _finishing(by_columns))


@overload
def hessian(fun: PlainFunction) -> OnArrays: ...
@overload
def hessian(fun: AsyncFunction) -> AsyncOnArrays: ...
@overload
def hessian(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction: ...
def hessian(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Make a function that returns the Hessian of `fun`: the Jacobian of its Jacobian.

    >>> ag.func.hessian(lambda x: x[0] * x[0] * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """
    finish = _finishing(by_the_cheaper)
    first = transform_of(hessian, fun, argnums, has_aux, finish)
    return transform_of(hessian, fun, argnums, has_aux, finish, runs=first)


def _finishing(method: Method) -> Callable[[Run], Passes[Any]]:
    def finish(run: Run) -> Passes[Any]:
        recorded = must_record(run.outputs)
        blocks = yield from method(run.outputs, run.inputs, recorded)
        rows = [run.like_inputs(row, recorded, run.given_tensors) for row in blocks]
        return run.with_aux(trees.filled(run.output_tree, rows))

    return finish
