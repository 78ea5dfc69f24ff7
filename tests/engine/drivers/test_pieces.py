"""Several workers on one kernel."""

import threading

import pytest

import agrad as ag
from agrad.engine.drivers import pool
from agrad.engine.drivers.pieces import in_pieces

LARGE = 1e9  # nanoseconds


@pytest.mark.parametrize("length", [0, 1, 5, 1000])
def test_the_cuts_cover_the_range_in_order_whatever_the_workers(length):
    runs = []
    for workers in (0, 1, 2, 5):
        ag.configure(workers=workers)
        runs.append(in_pieces(lambda cut: list(range(length)[cut]), length, LARGE))
    assert all(run == runs[0] for run in runs)
    assert [i for piece in runs[0] for i in piece] == list(range(length))


def test_a_worker_takes_a_piece_while_the_caller_is_in_another():
    ag.configure(workers=2)
    both = threading.Barrier(2, timeout=60)
    assert sorted(in_pieces(lambda cut: both.wait(), 2, LARGE)) == [0, 1]


def test_the_caller_does_it_all_when_no_worker_comes():
    ag.configure(workers=2)
    release = threading.Event()
    pool.offer(lambda: not release.wait(60), 2)
    try:
        assert set(in_pieces(lambda cut: threading.get_ident(), 8, LARGE)) == {
            threading.get_ident()
        }
    finally:
        release.set()


def test_an_error_in_a_workers_piece_reaches_the_caller():
    ag.configure(workers=2)
    both, caller = threading.Barrier(2, timeout=60), threading.get_ident()

    def piece(cut):
        both.wait()
        if threading.get_ident() != caller:
            raise MemoryError("no room")

    with pytest.raises(MemoryError, match="no room"):
        in_pieces(piece, 2, LARGE)
