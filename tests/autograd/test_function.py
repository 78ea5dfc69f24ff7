"""Ops that users write."""

import asyncio

import numpy as np
import pytest

import agrad as ag
from tests.support import hooked, leaf


def function(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Mine", (ag.Function,), methods).apply


def saving(compute, what):
    def forward(ctx, x):
        out = compute(x)
        ctx.save_for_backward(*what(x, out))
        return out

    return forward


async def test_an_async_forward_makes_apply_awaitable_and_sees_the_values_at_the_call():
    go = asyncio.Event()

    async def forward(ctx, x):
        await go.wait()
        assert not ag.is_grad_enabled()
        ctx.x = x
        return x.numpy() ** 2

    async def backward(ctx, grad):
        await asyncio.sleep(0)
        return 2 * ctx.x * grad

    w = leaf(3.0)
    pending = asyncio.ensure_future(function(forward, backward)(w))
    with ag.no_grad():
        w += 10
    go.set()
    y = await pending
    await y.backward(max_staleness=1)
    assert (y.item(), w.grad.item()) == (9, 6)


def test_several_outputs_get_zeros_where_unused_and_none_where_not_a_tensor():
    seen = []

    def backward(ctx, *grads):
        seen.extend(None if grad is None else grad.item() for grad in grads)
        return 2 * grads[0] + 3 * grads[1], None

    apply = function(lambda ctx, x, label: (x * 2, x * 3, np.array(7), label), backward)
    x = leaf(1.0)
    _, triple, count, label = apply(x, "text")
    (triple + triple).backward_sync()
    assert (seen, x.grad.item(), count.requires_grad, label) == ([0, 2, 0, None], 6, False, "text")


@pytest.mark.parametrize(
    "apply",
    [
        function(saving(np.exp, lambda x, out: [x]), lambda c, g: g * np.exp(c.saved_tensors[0])),
        function(saving(np.exp, lambda x, out: [out]), lambda c, g: g * c.saved_tensors[0]),
        lambda x: function(
            saving(lambda x: (x * 1, np.exp(x)), lambda x, out: [None, out[1]]),
            lambda c, g, h: g + h * c.saved_tensors[1],
        )(x)[1],
    ],
    ids=["input", "output", "one of several outputs"],
)
def test_what_is_saved_carries_higher_derivatives(apply):
    x = leaf(1.0)
    y = apply(x)
    for _ in range(3):
        (y,) = ag.grad_sync(y, x, create_graph=True)
        assert y.item() == pytest.approx(np.e)


def test_differentiating_a_backward_that_returned_an_array_fails_rather_than_giving_zero():
    x = leaf(3.0)
    y = function(lambda ctx, x: x * x, lambda ctx, g: 6 * g.numpy())(x) + x * x
    (slope,) = ag.grad_sync(y, x, create_graph=True)
    assert slope.item() == 12
    with pytest.raises(ag.NotDifferentiableError, match="plain array"):
        slope.backward_sync()


def test_none_is_a_zero_gradient():
    a, b = leaf(1.0), leaf(1.0)
    apply = function(lambda ctx, a, b: a + b, lambda ctx, g: (g, None))
    apply(a, np.exp(b)).backward_sync()
    assert (a.grad.item(), b.grad) == (1, None)
    assert ag.grad_sync(apply(a, b), b)[0].item() == 0


def test_a_gradient_of_the_outputs_shape_is_unbroadcast_and_cast():
    x, bias = leaf(np.ones((3, 2))), leaf(np.ones(2, np.float32))
    function(lambda ctx, x, b: x + b, lambda ctx, g: (g, g))(x, bias).sum().backward_sync()
    assert (bias.grad.tolist(), bias.grad.dtype) == ([3, 3], np.float32)


def test_arrays_that_pass_in_or_out_may_be_changed_afterwards():
    scale, out, part = np.array([2.0]), np.array([5.0]), np.zeros(1)

    def forward(ctx, x, scale):
        ctx.scale = scale
        return out

    def backward(ctx, grad):
        part[:] = ctx.scale
        return part, None

    x = leaf([1.0])
    y = function(forward, backward)(x, scale)
    scale[0] = out[0] = 100
    y.backward_sync()
    part[0] = 100
    assert (y.item(), x.grad.item()) == (5, 2)


def test_marked_outputs_and_constant_inputs_need_no_grad():
    def forward(ctx, x, y):
        assert ctx.needs_input_grad == (True, False)
        sign = x * 0 + 1
        ctx.mark_non_differentiable(sign)
        return x * 1, sign

    outputs = function(forward, None)(leaf(1.0), ag.tensor(1.0))
    assert [output.requires_grad for output in outputs] == [True, False]


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, g: g, RuntimeError, r"`Mine.backward` returned 1 gradients for 2"),
        (lambda ctx, g: (g, g, g), RuntimeError, "returned 3 gradients"),
        (lambda ctx, g: (g, np.ones(3)), RuntimeError, r"argument 1 has shape \(3,\).*\(2,\)"),
        (lambda ctx, g: (g, np.ones((4, 2))), RuntimeError, r"shape \(4, 2\)"),
        (lambda ctx, g: (g, "text"), TypeError, "numbers"),
    ],
)
async def test_a_bad_backward_is_named_and_writes_nothing(backward, error, message):
    w = leaf([1.0, 2.0])
    with pytest.raises(error, match=message):
        await (function(lambda ctx, a, b: a + b, backward)(w, w) + w).sum().backward()
    assert w.grad is None


def test_a_tensor_that_would_get_no_gradient_is_refused():
    w, apply = leaf(1.0), function(lambda ctx, *args, **kwargs: (w * 1, [w * 1]), None)
    for call in (lambda: apply([w]), lambda: apply(scale=w), lambda: apply(w)):
        with pytest.raises(ag.NotDifferentiableError, match="container"):
            call()


def test_forward_may_not_change_its_input():
    def forward(ctx, x):
        x += 1

    with pytest.raises(ValueError, match="in place"):
        function(forward, None)(leaf(1.0))


@pytest.mark.parametrize("cut", [lambda g: g.numpy() * 2, lambda g: g.detach() * 2])
@pytest.mark.parametrize("place", ["function", "hook"])
def test_a_gradient_computed_off_the_graph_refuses_a_second_derivative(place, cut):
    class Double(ag.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: cut(grad))

    x = leaf(1.0)
    y = Double.apply(x) if place == "function" else hooked(x, cut) + x
    (slope,) = ag.grad_sync(y * y + x * x, x, create_graph=True)
    assert slope.item() == (10 if place == "function" else 14)
    with pytest.raises(ag.NotDifferentiableError, match="no derivative of its own"):
        ag.grad_sync(slope, x)


@pytest.mark.parametrize(
    "block",
    [np.zeros_like, lambda g: np.zeros(g.shape), lambda g: np.zeros_like(g) if g > 1 else g],
)
def test_a_hook_that_blocks_a_gradient_with_zeros_has_a_second_derivative(block):
    x = leaf(3.0)
    (slope,) = ag.grad_sync(hooked(x, block) ** 2 + x * x, x, create_graph=True)
    assert ag.grad_sync(slope, x)[0].item() == 2


@pytest.mark.parametrize(
    ("place", "shift"),
    [
        ("hook", lambda g: g.numpy() - 6),
        ("hook", lambda g: (g * 1).numpy() - 6),
        ("hook", lambda g: np.zeros_like(g).__iadd__(g.numpy() - 6)),
        ("function", lambda g: g.detach() - 6),
        ("function", lambda g: ag.tensor(g.numpy() - 6)),
    ],
)
def test_a_gradient_off_the_graph_is_refused_where_it_is_zero_by_chance(place, shift):
    x = leaf(3.0)
    copy = function(lambda ctx, x: x * 1, lambda ctx, g: shift(g))
    y = hooked(x, shift) if place == "hook" else copy(x)
    (slope,) = ag.grad_sync(y * y + x * x, x, create_graph=True)
    with pytest.raises(ag.NotDifferentiableError, match="no derivative of its own"):
        ag.grad_sync(slope, x)


def test_a_gradient_off_the_graph_is_refused_at_a_minimum_too():
    x = leaf(0.0)
    y = hooked(x, lambda grad: grad.numpy() * 1.0)
    (slope,) = ag.grad_sync(y * y + x * x, x, create_graph=True)
    with pytest.raises(ag.NotDifferentiableError, match="no derivative of its own"):
        ag.grad_sync(slope, x)


def test_an_output_kept_as_an_attribute_carries_higher_derivatives():
    class Exp(ag.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.y = np.exp(x)
            return ctx.y

        backward = staticmethod(lambda ctx, grad: grad * ctx.y)

    x = leaf(0.0)
    (slope,) = ag.grad_sync(Exp.apply(x) ** 2, x, create_graph=True)
    assert ag.grad_sync(slope, x)[0].item() == 4


def test_arrays_in_a_tuple_may_be_changed_afterwards():
    class Scale(ag.Function):
        @staticmethod
        def forward(ctx, x, factors):
            (ctx.factor,) = factors
            return x * ctx.factor

        backward = staticmethod(lambda ctx, grad: (grad * ctx.factor, None))

    x, buffer = leaf([1.0]), np.ones(1)
    y = Scale.apply(x, (buffer,))
    buffer[:] = 7
    y.backward_sync()
    assert x.grad.tolist() == [1]


def test_a_forward_that_returns_nothing_is_named():
    class Forgot(ag.Function):
        forward = staticmethod(lambda ctx, x: None)

    with pytest.raises(TypeError, match=r"Forgot\.forward returned None"):
        Forgot.apply(leaf(1.0))


async def test_common_slips_show_their_fix():
    class Later(ag.Function):
        @staticmethod
        async def forward(ctx, x):
            return x

    w = leaf(1.0)
    with pytest.raises(TypeError, match=r"Later\.apply"):
        Later(w)
    pending = Later.apply(w)
    with pytest.raises(TypeError, match="forget an `await`"):
        w * pending
    await pending
    with pytest.raises(TypeError, match=r"ag\.func\.grad"):
        await ag.grad(lambda x: x, w)


def scaling_by(keep, read):
    """`x * read(ctx.kept)`, where `ctx.kept` is `keep(container)`."""

    class Scale(ag.Function):
        @staticmethod
        def forward(ctx, x, container):
            ctx.kept = keep(container)
            return x * read(ctx.kept)

        @staticmethod
        def backward(ctx, grad):
            return grad * read(ctx.kept), None

    return Scale.apply


@pytest.mark.parametrize("wrap", [lambda f, *args: f(*args), ag.checkpoint])
@pytest.mark.parametrize("make", [np.array, ag.tensor])
@pytest.mark.parametrize("kept", ["item", "view", "in a list"])
def test_an_item_of_a_list_or_dict_argument_keeps_the_value_that_forward_saw(kept, make, wrap):
    keep, read = {
        "item": (lambda options: options["scales"][0], lambda x: x),
        "view": (lambda options: options["scales"][0][:], lambda x: x),
        "in a list": (lambda options: [options["scales"][0]], lambda x: x[0]),
    }[kept]
    x, scale = ag.tensor([1.0], requires_grad=True), make([2.0])
    y = wrap(scaling_by(keep, read), x, {"scales": [scale]})
    scale[0] = 100
    y.backward_sync()
    assert x.grad.item() == 2


@pytest.mark.parametrize("in_place", [False, True])
def test_a_list_that_is_kept_whole_warns_if_an_array_in_it_changes(in_place):
    x, scales = ag.tensor([1.0], requires_grad=True), [np.array([2.0])]
    y = scaling_by(lambda scales: scales, lambda scales: scales[0])(x, scales)
    scales.append(np.zeros(1))
    y.backward_sync(retain_graph=True)
    (scales[0] if in_place else scales)[0] = np.float64(100) if in_place else np.array([100.0])
    with pytest.warns(ag.StaleGradientWarning, match="its item 0 has changed"):
        y.backward_sync()
