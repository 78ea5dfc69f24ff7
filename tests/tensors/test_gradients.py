"""`.grad`, `mutable_grad()` and hooks."""

import asyncio

import numpy as np
import pytest

import agrad as ag
from tests.support import Gate, hooked, leaf


def with_grad(values):
    w = leaf(np.zeros(np.shape(values)))
    w.backward_sync(values)
    return w


def test_grad_is_a_snapshot_that_later_calls_leave_alone():
    w = with_grad([1.0, 2.0])
    snapshot = w.grad
    w.sum().backward_sync()
    assert (snapshot.tolist(), w.grad.tolist()) == ([1, 2], [2, 3])


@pytest.mark.parametrize("write", ["w.grad[0] = 5", "w.grad *= 2", "w.grad[0][1] -= 1"])
def test_writing_to_the_snapshot_points_to_mutable_grad(write):
    w = with_grad([[1.0, 2.0]])
    with pytest.raises(ValueError, match="mutable_grad"):
        exec(write, {"w": w})
    assert w.grad.tolist() == [[1, 2]]


def test_setting_grad_copies_casts_and_checks_the_shape():
    w, given = leaf(np.zeros(2, np.float32)), np.array([1.0, 2.0])
    w.grad = given
    given[0] = 9
    with pytest.raises(RuntimeError, match=r"shape \(3,\)"):
        w.grad = np.ones(3)
    assert (w.grad.tolist(), w.grad.dtype) == ([1, 2], np.float32)


async def test_setting_grad_drops_held_parts_too():
    w, gate = leaf(1.0), Gate()
    earlier = asyncio.ensure_future(gate(w * 2).backward())
    await gate.entered.wait()
    await (w * 3).backward()
    w.grad = None
    gate.open()
    await earlier
    assert w.grad.item() == 2


async def test_what_commits_during_an_edit_is_added_on_top():
    w, gate = with_grad(1.0), Gate()
    earlier = asyncio.ensure_future(gate(w * 2).backward())
    await gate.entered.wait()
    await (w * 4).backward()
    with w.mutable_grad() as grad:
        gate.open()
        await earlier
        assert w.grad.item() == 7
        grad *= 100
    assert w.grad.item() == 502


def test_an_edit_that_fails_changes_nothing_and_a_second_borrower_is_refused():
    w = with_grad([1.0])
    with pytest.raises(RuntimeError, match="already lent"), w.mutable_grad() as grad:
        grad *= 10
        w.mutable_grad().__enter__()
    assert w.grad.item() == 1


def test_the_lent_array_cannot_change_the_gradient_afterwards():
    w = with_grad([1.0])
    with w.mutable_grad() as grad:
        view = grad[:]
    view[0] = 5
    with pytest.raises(ValueError, match="read-only"):
        grad[0] = 5
    assert w.grad.item() == 1


def test_a_gradient_that_was_taken_during_an_edit_does_not_come_back():
    w = with_grad(1.0)
    with w.mutable_grad():
        assert ag.take_grads([w])[0].item() == 1
    assert w.grad is None


async def test_hooks_run_in_order_on_the_whole_gradient_and_may_replace_it():
    w, seen = leaf(1.0), []

    async def later(grad):
        await asyncio.sleep(0)
        return grad.numpy() + 1

    for hook in (lambda grad: grad * 10, later, lambda grad: seen.append(grad.item())):
        w.register_hook(hook)
    await (w * 2 + w * 3).backward()
    assert (seen, w.grad.item()) == ([51], 51)


def test_a_hook_may_be_removed_at_any_time_and_twice():
    w, seen = leaf(1.0), []
    first = w.register_hook(lambda grad: (first.remove(), second.remove(), seen.append(1))[0])
    second = w.register_hook(lambda grad: seen.append(2))
    with w.register_post_accumulate_grad_hook(lambda tensor: seen.append(3)):
        (w * 1).backward_sync()
    (w * 1).backward_sync()
    first.remove()
    assert seen == [1, 3]


def test_a_hook_registered_during_the_call_still_fires():
    seen, inner = [], leaf(1.0) * 2
    hooked(inner, lambda grad: inner.register_hook(seen.append) and None).backward_sync()
    assert len(seen) == 1


def test_a_hook_of_the_wrong_shape_is_named():
    w = leaf([1.0, 2.0])
    with pytest.raises(RuntimeError, match=r"hook on the gradient of `multiply` has shape \(\)"):
        hooked(w, lambda grad: grad.sum()).sum().backward_sync()


def test_hooks_on_a_leaf_outlive_its_updates():
    w, seen = leaf(1.0), []
    w.register_hook(lambda grad: seen.append(grad.item()))

    def step(tensor):
        tensor -= tensor.grad
        tensor.grad = None

    w.register_post_accumulate_grad_hook(step)
    for _ in range(2):
        (w * w * 2).backward_sync()
    assert (seen, w.item()) == ([4, -12], 9)


def test_a_post_accumulate_hook_fires_although_its_tensor_was_dropped():
    w, seen = leaf(3.0), []
    w.register_post_accumulate_grad_hook(lambda t: seen.append((t.item(), t.grad.item())))
    loss = w * w
    del w
    loss.backward_sync()
    assert seen == [(3, 6)]


def test_retain_grad_follows_the_tensor_through_a_write_and_grad_leaves_it_alone():
    x = leaf(2.0)
    y = x * x
    y.retain_grad()
    y *= 3
    ag.grad_sync(y * 5, x, retain_graph=True)
    assert y.grad is None
    (y * 5).backward_sync()
    assert y.grad.item() == 5


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: ag.tensor(1.0).register_hook(print), RuntimeError, "does not require grad"),
        (lambda: ag.tensor(1.0).retain_grad(), RuntimeError, "does not require grad"),
        (lambda: leaf(1.0).register_hook(3), TypeError, "function"),
        (lambda: (leaf(1.0) * 2).register_post_accumulate_grad_hook(print), RuntimeError, "leaf"),
        (lambda: (leaf(1.0) * 2).requires_grad_(False), RuntimeError, "detach"),
        (lambda: ag.tensor(1).requires_grad_(), RuntimeError, "astype"),
    ],
)
def test_misuse_names_its_cause(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize("value", [3.0, [3.0]])
@pytest.mark.parametrize(
    "write",
    [
        lambda grad: grad.__setitem__(..., 1),
        lambda grad: grad.__itruediv__(6),
        lambda grad: np.clip(grad, -1, 1, out=grad),
    ],
)
def test_a_hook_may_write_to_the_gradient_that_it_gets(write, value):
    def hook(grad):
        write(grad)

    w = leaf(value)
    w.register_hook(hook)
    (w * w).backward_sync()
    assert w.grad.item() == 1


def test_take_grads_takes_a_lone_tensor():
    w = leaf([1.0, 2.0])
    w.sum().backward_sync()
    assert [grad.tolist() for grad in ag.take_grads(w)] == [[1, 1]]
    assert w.grad is None
