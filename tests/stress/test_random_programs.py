"""Random programs agree with the oracle, and stop agreeing when an order is broken on purpose."""

import itertools

import pytest

from agrad.engine.backward.flow import Flow
from agrad.engine.drivers.scheduler import Scheduler
from agrad.graph.leaf import Leaf
from agrad.graph.order import top_level_key
from tests.stress.programs import check, random_program
from tests.stress.sizes import PROGRAMS

BATCH = min(PROGRAMS, 500)


@pytest.fixture(autouse=True)
def unwatched(no_blocking_calls):
    """The uneven pool blocks the loop on purpose."""
    no_blocking_calls.deactivate()
    yield
    no_blocking_calls.activate()


def check_programs(first, count):
    for seed in range(first, first + count):
        program = random_program(seed)
        try:
            check(program)
        except Exception as error:
            raise AssertionError(f"{error} with seed {seed}, in {program}") from error


@pytest.mark.parametrize("batch", range(PROGRAMS // BATCH))
def test_concurrent_calls_agree_with_the_same_calls_run_one_by_one(batch):
    check_programs(batch * BATCH, BATCH)


def test_a_compute_in_a_hook_leaves_the_order_of_nested_sums_as_it_is():
    check_programs(1186, 1)


def caught(match):
    with pytest.raises(AssertionError, match=match) as failure:
        check_programs(0, 1000)
    print(str(failure.value).partition(", in ")[0])


def test_summing_gradients_as_they_arrive_is_caught(monkeypatch):
    deliver, given = Flow.deliver, {}

    def by_arrival(self, position, number, part):
        numbers = given.setdefault(self, {})
        number = numbers.setdefault(position, self.plan.next_edge[position])
        numbers[position] -= 1
        deliver(self, position, number, part)

    def end_sum(self, position, last_number, total):
        self._grads[position], self.plan.next_edge[position] = None, last_number
        deliver(self, position, last_number, total)

    monkeypatch.setattr(Flow, "deliver", by_arrival)
    monkeypatch.setattr(Flow, "end_sum", end_sum)
    caught("the bits of")


def test_adding_parts_in_order_of_commit_is_caught(monkeypatch):
    add, arrivals = Leaf.add, itertools.count()
    monkeypatch.setattr(
        Leaf,
        "add",
        lambda self, key, *rest: add(self, top_level_key(0)._replace(child=next(arrivals)), *rest),
    )
    caught("the bits of .grad differ")


def test_taking_results_in_order_of_completion_is_caught(monkeypatch):
    never = property(lambda self: False, lambda self, value: None)
    monkeypatch.setattr(Scheduler, "_in_due_order", never, raising=False)
    caught("the schedule differs")
