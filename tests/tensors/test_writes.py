"""Writes through views, in rows, and from many threads and tasks."""

import asyncio
import copy
import pickle
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import agrad as ag
from agrad.graph.views import path_to
from tests.support import leaf

WRITES = [
    "t[0][1] = v[0]",
    "t[0][1:] += v[1:]",
    "t.T[0] = v",
    "t.reshape(-1)[::3] *= v",
    "t.conj()[0] = v",
    "np.flip(t, 0)[0] = v",
    "np.einsum('ii->i', t)[...] = v",
    "np.add.at(t.T[1], [0, 0, 2], v)",
    "np.multiply(t.T, 2, out=t); t.reshape(-1)[:3] = v",
    "t[...] = t.T; t.reshape(-1)[:3] = v",
    "t.T.reshape(-1)[:3] = v",  # a copy, so nothing changes
    "t[0] = v; t[:2, :2][::2].reshape(-1)[:] = v[:2]",
    "t[0] = v; t[:, 0].ravel()[:] = v",  # a copy of a copy, of a column
    "row = t[1]; t[1, 0] = 9; row += v",
    "t = t[1:]; t = t[::-1]; t = t[:, ::-2]; t[0] = v[:2]",
    "t = copy.copy(t[:, :2]); t.reshape(-1)[:3] = v",
    "t = t * 1j; t.imag += v; t.real = t.imag[::-1]; t = t.real + t.imag",
    "t.flat = v",
    "for i, x in enumerate(t.flat): t.flat[(i + 1) % 9] += x * v[0]",
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_gives_numpys_value_and_its_gradients_to_second_order(write):
    def run(t, v):
        scope = {"t": t * 1, "v": v, "np": np, "copy": copy}
        exec(write, scope)
        return np.sum(np.sin(scope["t"]) * np.arange(1, 1 + scope["t"].shape[1])) + v[0]

    t, v = np.arange(9.0).reshape(3, 3) / 9, np.array([0.5, -0.3, 0.8])
    assert run(leaf(t), leaf(v)).item() == pytest.approx(run(t, v))
    assert ag.testing.gradcheck_sync(run, t, v)
    assert ag.testing.gradgradcheck_sync(run, t, v)


def test_a_write_reaches_the_views_on_its_way_when_the_root_has_no_name():
    matrix = ag.zeros(8)[::2].reshape(2, 2)
    row = matrix[1]
    row += 1
    assert matrix.tolist() == [[0, 0], [1, 1]]


def test_a_tensor_made_from_a_slice_can_be_written_through_its_reshape():
    t = ag.tensor(ag.zeros((2, 3))[:, :2])
    t.reshape(-1)[3] = 1
    assert t.tolist() == [[0, 0], [0, 1]]


def test_a_slice_of_a_slice_in_a_loop_stays_one_step_from_its_root():
    def eliminate(a):
        rest = a = a.copy()
        while len(rest) > 1:
            rest[1:] -= np.outer(rest[1:, 0] / rest[0, 0], rest[0])
            rest = rest[1:, 1:]
        return a, rest

    matrix = np.eye(12) + 0.1
    upper, corner = eliminate(leaf(matrix))
    np.testing.assert_array_equal(upper.numpy(), eliminate(matrix)[0])
    assert len(path_to(corner)) <= 2


def test_a_tensor_that_is_turned_in_a_loop_forgets_what_it_came_from():
    def turn(board):
        for step in range(40):
            board = np.rot90(board)
            board[0] += step
        return board

    board = turn(ag.zeros((3, 3)))
    assert board.tolist() == turn(np.zeros((3, 3))).tolist()
    assert len(path_to(board)) <= 8


def test_a_slice_that_was_updated_in_place_is_written_back_after_another_write():
    t = ag.tensor([1.0, 2.0, 3.0])
    head = t[:2]
    head *= 5
    t[:] = 0
    with pytest.warns(ag.StaleViewWarning):
        t[:2] = head
    assert t.tolist() == [5, 10, 0]


def test_a_view_of_what_is_read_only_is_read_only():
    w = leaf([[1.0, 2.0]])
    w.sum().backward_sync()
    with pytest.raises(ValueError, match="snapshot"):
        w.grad.reshape(2)[0] = 0


@pytest.mark.parametrize(
    "keep",
    [
        lambda t: t.numpy(),
        lambda t: t.detach(),
        lambda t: t.flatten(),
        lambda t: ag.tensor(t),
        lambda t: copy.copy(t),
        lambda t: t[1:].numpy(),
        lambda t: t[1].numpy(),
    ],
)
def test_a_row_is_never_written_into_an_array_that_something_else_holds(keep):
    t = ag.zeros((4, 2))
    t[0] = 0
    kept = keep(t)
    t[1] = 5
    assert not kept.any()


def test_a_graph_keeps_the_rows_that_it_saw():
    w, t = leaf(1.0), ag.ones((4, 2))
    t[0] = 2
    loss = np.sum(t * w) + np.sum(t[1] * w)
    t[1] = 100
    loss.backward_sync()
    assert w.grad.item() == 12


@pytest.mark.parametrize("value", [np.ones(3), [1e300, 1e300]])
def test_a_row_that_cannot_be_written_changes_nothing(value):
    t = ag.zeros((2, 2), np.float32)
    with pytest.raises((ValueError, RuntimeWarning)):
        t[0] = value
    assert type(t) is ag.Tensor
    assert not t.any()


def recur(w, rows):
    for t in range(1, len(rows)):
        rows[t] = np.tanh(rows[t - 1] * w + 1)
        rows[t] *= w
    return rows


def test_filling_a_tensor_by_rows_never_copies_it():
    w, rows = leaf(np.full(500, 0.5)), ag.zeros((50, 500))
    with ag.no_grad():
        rows[0] = 0
    address = rows.numpy().ctypes.data
    assert recur(w, rows).numpy().ctypes.data == address
    assert rows.tolist() == recur(w.numpy(), np.zeros((50, 500))).tolist()


def test_updating_a_row_of_a_parameter_allocates_only_that_row():
    table = ag.nn.Parameter(np.zeros((1000, 100)))
    with ag.no_grad():
        table[0] = 0
        tracemalloc.start()
        table[5] -= 1
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < table.nbytes / 10
    assert (type(table), table.sum().item()) == (ag.nn.Parameter, -100)
    assert pickle.loads(pickle.dumps(table)).tolist() == table.tolist()


@pytest.fixture
def eager_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("eager_threads")
def test_threads_lose_no_update_and_never_see_an_array_change():
    t, changed = ag.zeros((4, 2000)), []

    def work():
        for turn in range(150):
            t[turn % 2] += 1
            t[3] = turn
            seen = t.numpy()
            before = seen.copy()
            if np.ptp(before, axis=1).any() or (seen != before).any():
                changed.append(turn)
            del seen

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (t[:2].min().item(), t[:2].max().item(), changed) == (300, 300, [])


async def test_tasks_under_compute_lose_no_update():
    t = ag.zeros((4, 250_000))  # rows so long that each op is a job

    def work():
        for _ in range(3):
            t[0] += 1
            t.T[:, 1] += 1

    await asyncio.gather(*(ag.compute(work) for _ in range(3)))
    assert (t[:2].min().item(), t[:2].max().item()) == (9, 9)


@pytest.mark.parametrize(
    ("total", "shape"),
    [
        (lambda a, out: np.sum(a, 0, out=out), (2,)),
        (lambda a, out: np.nansum(a=a, axis=0, out=out), (2,)),
        (lambda a, out: a.sum(0, None, out), (2,)),
        (lambda a, out: a.sum(0, a.dtype, out), (2,)),
        (lambda a, out: np.prod(a[:3], 0, out=out), (2,)),
        (lambda a, out: np.mean(a, 0, out=out), (2,)),
        (lambda a, out: np.cumsum(a, 0, out=out), (200, 2)),
        (lambda a, out: np.cumprod(a[:3], 0, out=out), (3, 2)),
        (lambda a, out: np.trace(a, out=out), ()),
        (lambda a, out: np.add.reduce(a, out=out), (2,)),
        (lambda a, out: np.add.accumulate(a, out=out), (200, 2)),
        (lambda a, out: np.add.reduceat(a, [0, 50], out=out), (2, 2)),
        (lambda a, out: np.einsum("ij,ij->j", a, a, out=out), (2,)),
        (lambda a, out: np.einsum(a, [0, 1], a, [0, 1], [1], out=out), (2,)),
    ],
)
@pytest.mark.parametrize("fill", [np.int64(2**62), np.float32(0.1)])
def test_a_total_is_accumulated_in_the_dtype_of_a_wider_out(total, shape, fill):
    data, expected, out = np.full((200, 2), fill), np.zeros(shape), ag.zeros(shape)
    total(data, expected)
    total(ag.tensor(data), out)
    np.testing.assert_allclose(out.numpy(), expected, rtol=1e-12)


def test_a_total_in_a_wider_out_keeps_its_gradient():
    x, out = ag.tensor(np.ones(3000, np.float16), requires_grad=True), ag.zeros(3000)
    np.cumsum(x, out=out)
    out[-1].backward_sync()
    assert out[-1].item() == 3000
    assert x.grad.tolist() == [1] * 3000


@pytest.mark.parametrize(
    "write",
    [
        lambda t: t.__setitem__(slice(None), [1, 300]),
        lambda t: t.put([0, 1], [1, 300]),
        lambda t: np.putmask(t, [True, True], [1, 300]),
        lambda t: np.insert(t, 0, [1, 300]),
        lambda t: t.fill(300),
    ],
)
def test_a_python_integer_that_does_not_fit_is_refused(write):
    for target in (np.zeros(2, np.int8), ag.zeros(2, np.int8)):
        with pytest.raises(OverflowError):
            write(target)


def test_a_written_list_of_large_integers_stays_exact():
    t = ag.zeros(2, np.uint64)
    t[:] = [2**63 + 1, 1]
    assert t.tolist() == [2**63 + 1, 1]


@pytest.mark.parametrize(
    "write",
    [
        lambda element: element.assign(5),
        lambda element: element.__setitem__(..., 5),
        lambda element: np.add(2, 3, out=element),
        lambda element: np.copyto(element, 5),
        lambda element: np.add.at(element, (), 5),
        lambda element: ag.nn.init.constant_(element, 5),
    ],
)
def test_a_write_to_an_element_warns_that_it_misses_the_tensor(write):
    t = ag.zeros(2)
    for element in (t[1], t[np.int64(1)], t[np.array(1)], t.flat[1], *t, *np.unstack(t)):
        with pytest.warns(RuntimeWarning, match=r"t\[i, \.\.\.\]"):
            write(element)
    write(t[1, ...])
    assert t.tolist() == [0, 5]


def test_an_element_that_was_made_a_leaf_is_written_without_a_warning():
    element = ag.zeros(2)[0].requires_grad_()
    with ag.no_grad():
        element += 1
    assert element.item() == 1


def test_a_range_is_taken_in_the_dtype_of_a_wider_out():
    assert np.ptp(ag.tensor([100, -100], np.int8), out=ag.zeros(())).item() == 200


@pytest.mark.parametrize("gone", [1, [1], slice(0, 3, 2), [0, 1]])
def test_a_write_to_the_flattened_result_of_delete_goes_where_numpys_does(gone):
    data = np.arange(1.0, 13).reshape(3, 4)
    expected, result = np.delete(data, gone, 1), np.delete(ag.tensor(data), gone, 1)
    expected.ravel()[0] = result.ravel()[0] = 0
    assert result.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "total", [lambda x: np.prod(x, initial=0.5), lambda x: np.average(x, 0, x, True)[1]]
)
def test_a_total_is_a_scalar_that_an_update_leaves_alone(total):
    kept = moving = total(leaf([4.0, 4.0]))
    moving += 1
    assert (kept.item(), moving.item()) == (8, 9)
