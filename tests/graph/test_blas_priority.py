"""When a long product pauses, on a clock that only sleeping moves."""

import math
import threading

import pytest

from agrad.graph import blas_priority


class Clock:
    now = 100.0

    def monotonic(self):
        self.now += 1e-9
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def pause(monkeypatch):
    """How long a thread pauses after a long product, during which `meanwhile` happens."""
    monkeypatch.setattr(blas_priority, "time", clock := Clock())
    monkeypatch.setattr(blas_priority, "_last_short", 0.0)
    monkeypatch.setattr(blas_priority, "_this_thread", threading.local())

    def pause(meanwhile):
        start = clock.now
        blas_priority.long(meanwhile)
        return round(clock.now - start, 6)

    return pause


def a_short_product():
    blas_priority.short(lambda: None)


def test_a_long_worker_pauses_only_after_holding_up_a_short_product(pause):
    blas_priority.always_give_way()
    a_short_product()
    assert pause(lambda: None) == 0
    assert 0 < pause(a_short_product) <= 0.002


def test_any_other_thread_never_pauses(pause):
    assert pause(a_short_product) == 0


def test_a_short_product_that_never_ends_cannot_stop_a_long_one(pause):
    blas_priority.always_give_way()
    assert pause(lambda: setattr(blas_priority, "_last_short", math.inf)) == pytest.approx(
        0.02, 0.1
    )
