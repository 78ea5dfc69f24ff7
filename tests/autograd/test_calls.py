"""`backward` and `grad`: their options, and what they say to bad input."""

import asyncio

import numpy as np
import pytest

import agrad as ag
from tests.support import Gate, hooked, leaf


async def test_grad_touches_no_dot_grad_and_runs_only_the_nodes_it_needs():
    x, w = leaf(2.0), leaf(3.0)
    with ag.profile() as trace:
        (dx,) = await ag.grad(np.exp(w) * x, x)
    assert dx.item() == np.exp(3)
    assert (x.grad, w.grad) == (None, None)
    assert [event.name for event in trace.events] == ["multiply"]


async def test_grad_of_an_intermediate_leaves_the_graph_below_it_whole():
    x = leaf(3.0)
    square = x * x
    assert (await ag.grad(square * 5, square))[0].item() == 5
    assert (await ag.grad(square, x))[0].item() == 6


async def test_inputs_may_depend_on_each_other_repeat_and_be_the_output():
    x = leaf(3.0)
    square = x * x
    cube = square * x
    grads = await ag.grad(cube, [x, square, x, cube])
    assert [grad.item() for grad in grads] == [27, 3, 27, 1]


async def test_backward_with_inputs_fills_those_alone_leaf_or_not():
    x, w = leaf(2.0), leaf(3.0)
    product, other = x * w, w * 1
    other.retain_grad()
    await (product * other).backward(inputs=[x, product])
    assert (x.grad.item(), product.grad.item(), w.grad, other.grad) == (9, 3, None, None)


async def test_several_roots_take_a_gradient_each():
    x = leaf([1.0, 2.0])
    await ag.backward([x * 2, x.sum(), x], [np.array([1, 10]), None, [100, 100]])
    assert x.grad.tolist() == [103, 121]


async def test_a_gradient_that_is_changed_after_the_call_changes_nothing():
    x, given = leaf([1.0]), np.array([2.0])
    await x.backward(given)
    given[0] = 9
    assert x.grad.item() == 2


def test_create_graph_differentiates_through_the_given_gradient():
    x, v = leaf(3.0), leaf(2.0)
    (slope,) = ag.grad_sync(x * x, x, v, create_graph=True)
    assert [grad.item() for grad in ag.grad_sync(slope, [x, v])] == [4, 6]


def test_a_graph_that_saved_nothing_can_be_gone_through_again():
    w = leaf([1.0, 2.0])
    shared = (w + 1)[::-1]
    for _ in range(2):
        (shared * 3).sum().backward_sync()
    assert w.grad.tolist() == [6, 6]


def test_a_half_precision_bias_gets_the_sum_of_many_rows():
    bias = leaf(np.zeros(2, np.float16))
    (np.zeros((5000, 2), np.float16) + bias).backward_sync(np.ones((5000, 2)))
    assert bias.grad.tolist() == [5000, 5000]


def freed(w):
    loss = (w * w).sum()
    ag.grad_sync(loss, w)
    return loss


BAD = {
    "not a scalar": (lambda w: (w * 2).backward(), RuntimeError, r"shape \(2,\).*sum\(\)"),
    "no grad": (lambda w: w.detach().sum().backward(), RuntimeError, "requires_grad=True"),
    "freed": (lambda w: freed(w).backward(), ag.GraphFreedError, "(?s)multiply.*retain_graph"),
    "misshapen": (lambda w: w.backward(np.ones((3, 2))), RuntimeError, r"\(3, 2\).*\(2,\)"),
    "scalar gradient": (lambda w: w.backward(1.0), RuntimeError, r"shape \(\)"),
    "text gradient": (lambda w: w.backward(["a", "b"]), TypeError, "numbers"),
    "complex gradient": (lambda w: w.backward([1j, 1]), RuntimeError, "complex"),
    "complex loss": (lambda w: (w * 1j).sum().backward(), RuntimeError, r"t\.real"),
    "unused": (lambda w: ag.grad(w.sum(), [w, leaf(1.0)]), RuntimeError, "input 1.*allow_unused"),
    "constant input": (lambda w: ag.grad(w.sum(), w.detach()), RuntimeError, "input 0 does not"),
    "array input": (lambda w: ag.grad(w.sum(), np.ones(2)), TypeError, "ndarray"),
    "no inputs": (lambda w: w.sum().backward(inputs=[]), RuntimeError, "empty"),
    "few gradients": (lambda w: ag.backward([w, w], [[1, 1]]), RuntimeError, "1 gradients for 2"),
    "staleness": (lambda w: w.sum().backward(max_staleness=-1), ValueError, "0 or more"),
}


@pytest.mark.parametrize("name", BAD)
async def test_bad_input_names_its_cause_and_writes_nothing(name):
    start, error, message = BAD[name]
    w = leaf([1.0, 2.0])
    with pytest.raises(error, match=message):
        await start(w)
    assert w.grad is None
    assert not ag.open_calls()


def test_an_unused_input_gets_none_on_request_and_an_error_spends_nothing():
    x, unused = leaf(3.0), leaf(1.0)
    loss = x * x
    with pytest.raises(RuntimeError):
        ag.grad_sync(loss, [x, unused])
    dx, nothing = ag.grad_sync(loss, [x, unused], allow_unused=True)
    assert (dx.item(), nothing) == (6, None)


@pytest.mark.parametrize(
    ("settings", "error"),
    [({"workers": -1}, ValueError), ({"workers": 1.5}, TypeError), ({"max_depth": "9"}, TypeError)],
)
def test_configure_refuses_what_is_not_a_count(settings, error):
    with pytest.raises(error, match=next(iter(settings))):
        ag.configure(**settings)


def stale_by(writes):
    w = leaf(3.0)
    loss = w * w
    with ag.no_grad():
        for _ in range(writes):
            w -= 1
    return w, loss + w


async def test_a_stale_graph_warns_at_the_users_line_and_is_right_for_what_it_saw():
    w, loss = stale_by(2)
    with pytest.warns(ag.StaleGradientWarning, match="2 times") as seen:
        await loss.backward()
    assert (w.grad.item(), seen[0].filename) == (7, __file__)


async def test_max_staleness_accepts_so_many_writes_and_no_more():
    w, loss = stale_by(2)
    with pytest.raises(ag.StaleGraphError, match="max_staleness=1"):
        await loss.backward(max_staleness=1)
    assert w.grad is None
    await loss.backward(max_staleness=2)
    assert w.grad.item() == 7


async def test_staleness_is_checked_again_at_the_commit():
    w, gate = leaf(3.0), Gate()
    call = asyncio.ensure_future(gate(w * w).backward(max_staleness=0))
    await gate.entered.wait()
    with ag.no_grad():
        w -= 1
    gate.open()
    with pytest.raises(ag.StaleGraphError):
        await call
    assert w.grad is None


async def test_callbacks_follow_the_commit_and_may_queue_more_and_start_calls():
    w, other, seen = leaf(1.0), leaf(1.0), []

    async def callback():
        seen.append(w.grad.item())
        ag.queue_callback(lambda: seen.append(other.grad.item()))
        with ag.enable_grad():
            await (other * 5).backward()

    w.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor is w))
    await hooked(w * 2, lambda grad: ag.queue_callback(callback)).backward()
    assert seen == [True, 2, 5]


def test_a_blocking_call_awaits_its_async_callbacks():
    seen = []

    async def callback():
        await asyncio.sleep(0)
        seen.append(True)

    hooked(leaf(1.0), lambda grad: ag.queue_callback(callback)).backward_sync()
    assert seen == [True]


def test_a_failed_call_runs_no_callback():
    seen = []
    loss = hooked(leaf(1.0), lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        hooked(loss, lambda grad: ag.queue_callback(lambda: seen.append(1))).backward_sync()
    assert not seen


def test_queue_callback_outside_a_call_says_where_it_belongs():
    with pytest.raises(RuntimeError, match="inside a hook"):
        ag.queue_callback(print)


def test_a_scalar_gradient_that_grad_returned_can_be_scaled_in_place():
    w = leaf(1.0)
    grads = ag.grad_sync(w * w, [w])
    for grad in grads:
        grad *= 0.5
    assert grads[0].item() == 1.0
