"""The order in which the parts of a leaf's gradient are summed, whenever they were committed."""

from typing import NamedTuple

AFTER_COMMIT = -1  # stands for a position in the plan, for what runs once a call has committed

# The phases of one ticket.
_NESTED_BEFORE, _TOP_LEVEL, _NESTED_AFTER = 0, 1, 2


class OrderKey(NamedTuple):
    """A call's place in the sum. Keys compare field by field, and no field depends on timing.

    Attributes:
        ticket: The number of the top-level call, so those are summed in the order they started.
        phase: Calls nested in it come before its own part, unless they began after its commit.
        height: Minus the depth: deeper calls come first, as they would end first.
        lineage: Tells apart nested calls with different parents. It is a hash of the parent's key,
            so that a key's size does not grow with the depth.
        step: Minus the position of the node whose hook or `Function` made the call.
        child: Which of that node's calls it is.
    """

    ticket: int
    phase: int
    height: int
    lineage: int
    step: int
    child: int


def top_level_key(ticket: int) -> OrderKey:
    return tuple.__new__(OrderKey, (ticket, _TOP_LEVEL, 0, 0, 0, 0))  # quicker than `OrderKey()`


def nested_key(outer: OrderKey, position: int, child: int) -> OrderKey:
    phase = outer.phase
    if phase == _TOP_LEVEL:
        phase = _NESTED_AFTER if position == AFTER_COMMIT else _NESTED_BEFORE
    lineage = hash(outer[1:])  # of integers, so it is the same in every process
    return OrderKey(outer.ticket, phase, outer.height - 1, lineage, -position, child)
