"""The transforms that give a gradient, or a Jacobian's product with a vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, overload

from agrad.errors import GradientShapeError
from agrad.func import trees
from agrad.func.forward import transposed
from agrad.func.levels import Passes, directions, drive, drive_sync, must_record, pull, release
from agrad.func.runs import Argnums, Run, checked_argnums, transform_of
from agrad.func.signatures import (
    AnyFunction,
    AsyncFunction,
    AsyncOnArrays,
    Later,
    OnArrays,
    PlainFunction,
    ValueAndGradient,
)
from agrad.func.wrappers import check_function, named, transformed
from agrad.tensors.core import Tensor


@overload
def grad(fun: PlainFunction) -> OnArrays: ...
@overload
def grad(fun: AsyncFunction) -> AsyncOnArrays: ...
@overload
def grad(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction: ...
def grad(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Make a function that returns the gradient of `fun`, in the containers of its argument.

    Args:
        fun: Returns a real scalar. If it is async, so is the result.
        argnums: Which positional argument to differentiate. A tuple gives a tuple of gradients.
        has_aux: `fun` returns `(output, aux)`, and the result is `(gradient, aux)`.

    >>> ag.func.grad(lambda x: np.sum(x * x))(np.array([1.0, 2.0]))
    array([2., 4.])
    """

    def finish(run: Run) -> Passes[Any]:
        _, gradient = yield from _value_and_gradient(run)
        return run.with_aux(gradient)

    return transform_of(grad, fun, argnums, has_aux, finish)


@overload
def value_and_grad(fun: PlainFunction) -> ValueAndGradient: ...
@overload
def value_and_grad(fun: AsyncFunction) -> Callable[..., Later[tuple[Any, Any]]]: ...
@overload
def value_and_grad(
    fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False
) -> AnyFunction: ...
def value_and_grad(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Like `grad`, for `(value, gradient)`, or with `has_aux` for `((value, aux), gradient)`.

    This is what `scipy.optimize.minimize(..., jac=True)` takes.

    >>> ag.func.value_and_grad(lambda x: x * x)(3.0)
    (np.float64(9.0), np.float64(6.0))
    """

    def finish(run: Run) -> Passes[Any]:
        value, gradient = yield from _value_and_gradient(run)
        return run.with_aux(value), gradient

    return transform_of(value_and_grad, fun, argnums, has_aux, finish)


@overload
def hvp(fun: PlainFunction) -> OnArrays: ...
@overload
def hvp(fun: AsyncFunction) -> AsyncOnArrays: ...
@overload
def hvp(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction: ...
def hvp(fun: AnyFunction, argnums: Argnums = 0, has_aux: bool = False) -> AnyFunction:
    """Make a function of `(x, v)` that returns the Hessian of `fun` at `x` times `v`.

    The Hessian is never formed. If `fun` takes several positional arguments, pass the vector by
    keyword: `hvp(fun)(x, data, vector=v)`. The arguments are those of `grad`.

    >>> ag.func.hvp(lambda x: x[0] * x[0] * x[1])(np.array([2.0, 3.0]), np.array([1.0, 0.0]))
    array([6., 4.])
    """
    check_function("hvp", fun)
    numbers = checked_argnums("hvp", argnums)
    gradient = grad(fun, numbers, has_aux)

    def call(*args: Any, vector: Any = None, **kwargs: Any) -> Any:
        if vector is None:
            # SciPy puts the vector second and HIPS autograd last. To guess would be to risk a
            # product with the wrong array.
            if len(args) != 2:
                raise TypeError(
                    "call hvp(f) as hvp(f)(x, v), or name the vector if f takes more arguments: "
                    "hvp(f)(x, data, vector=v)."
                )
            vector, args = args[1], args[:1]
        run = Run(args, kwargs, numbers, has_aux)
        seeds = directions(vector, "vector", run.input_tree, run.inputs)

        def finish(run: Run) -> Passes[Any]:
            return run.with_aux((yield from _pull_back(run, seeds, vector)))

        return run.through("hvp", gradient, finish)

    return transformed(hvp, fun, (numbers, has_aux), call)


@overload
def vjp(fun: PlainFunction, *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]: ...
@overload
def vjp(
    fun: AsyncFunction, *primals: Any
) -> Later[tuple[Any, Callable[[Any], Later[tuple[Any, ...]]]]]: ...
@overload
def vjp(fun: AnyFunction, *primals: Any, has_aux: bool = False) -> Any: ...
def vjp(fun: AnyFunction, *primals: Any, has_aux: bool = False) -> Any:
    """Return `fun(*primals)` and its pullback, and then `aux` if there is one.

    `pullback(cotangent)` takes a value like the output, and returns a tuple with a gradient for
    each primal. Call it as often as you like. If `fun` is async, await both this and the pullback.

    >>> y, pullback = ag.func.vjp(lambda x: x * x, np.array([1.0, 2.0]))
    >>> pullback(np.array([1.0, 10.0]))
    (array([ 2., 40.]),)
    """
    check_function("vjp", fun)
    if not primals:
        raise TypeError("vjp needs the arguments of the function too, as in vjp(f, x).")

    def finish(run: Run) -> Passes[Any]:
        def steps(cotangent: Any) -> Passes[Any]:
            seeds = directions(cotangent, "cotangent", run.output_tree, run.outputs)
            return _pull_back(run, seeds, cotangent)

        def pullback(cotangent: Any) -> Any:
            return drive_sync(steps(cotangent))

        async def awaited_pullback(cotangent: Any) -> Any:
            return await drive(steps(cotangent))

        yield from ()  # the calls are all the pullback's
        chosen = awaited_pullback if run.is_async else pullback
        value = run.like_outputs(run.outputs, must_record(run.outputs), run.given_tensors)
        return run.with_aux(value, named(chosen, "pullback", fun))

    return Run(primals, {}, range(len(primals)), has_aux).through("vjp", fun, finish)


@overload
def jvp(fun: PlainFunction, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]: ...
@overload
def jvp(
    fun: AsyncFunction, primals: Sequence[Any], tangents: Sequence[Any]
) -> Later[tuple[Any, Any]]: ...
@overload
def jvp(
    fun: AnyFunction, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any: ...
def jvp(
    fun: AnyFunction, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Return `fun(*primals)` and its derivative along `tangents`, and then `aux` if there is one.

    `primals` and `tangents` are tuples with an entry for each argument. It takes two backward
    passes, the second through the first, so a `Function` in `fun` needs a backward that can be
    differentiated. If `fun` is async, await the result.

    >>> ag.func.jvp(lambda x: x * x, (np.array([1.0, 2.0]),), (np.array([1.0, 10.0]),))
    (array([1., 4.]), array([ 2., 40.]))
    """
    check_function("jvp", fun)
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError(
            "primals and tangents must be tuples with an entry for each argument, as in "
            "jvp(f, (x,), (v,))."
        )
    run = Run(primals, {}, range(len(primals)), has_aux)
    seeds = directions(tangents, "tangents", run.input_tree, run.inputs)
    as_tensors = run.given_tensors or _holds_tensor(tangents)

    def finish(run: Run) -> Passes[Any]:
        value_recorded = must_record(run.outputs)
        recorded = value_recorded or must_record(seeds)
        backward = yield from transposed(run.outputs, run.inputs)
        pushed = yield from backward.push(seeds, recorded)
        return run.with_aux(
            run.like_outputs(run.outputs, value_recorded, as_tensors),
            run.like_outputs(pushed, recorded, as_tensors),
        )

    return run.through("jvp", fun, finish)


def _value_and_gradient(run: Run) -> Passes[tuple[Any, Any]]:
    output = run.output_tree
    if not isinstance(output, Tensor):
        raise TypeError(
            f"a gradient needs one scalar output, but the function returned "
            f"{trees.describe(output)}. Return (output, aux) and pass has_aux=True, or use "
            "jacobian."
        )
    if output.size != 1:
        raise GradientShapeError(
            f"a gradient needs a scalar output, but the function returned shape {output.shape}. "
            "Reduce it, as with np.sum, or use jacobian."
        )
    if output.dtype.kind == "c":
        raise TypeError(
            "a gradient needs a real output, but the function returned a complex one. Return its "
            ".real or abs(), or use jacobian."
        )
    recorded, as_tensors = must_record([output]), run.given_tensors
    grads = yield from pull([output], [None], run.inputs, recorded)
    return release(output, recorded, as_tensors), run.like_inputs(grads, recorded, as_tensors)


def _pull_back(run: Run, seeds: Sequence[Tensor], given: Any) -> Passes[Any]:
    recorded = must_record([*run.outputs, *seeds])
    grads = yield from pull(run.outputs, seeds, run.inputs, recorded)
    return run.like_inputs(grads, recorded, run.given_tensors or _holds_tensor(given))


def _holds_tensor(tree: Any) -> bool:
    return any(isinstance(item, Tensor) for _, item in trees.items(tree))
