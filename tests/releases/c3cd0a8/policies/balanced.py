"""Balanced stacks with no waiting.

GreenMap holds a job's last few blocks until others complete their row. This policy cuts them into
a whole row of equal pieces instead, which also ends the job sooner. A task is never held while a
slot is free: a whole row goes to a stack that can start it, and otherwise each task goes where it
evens a stack out.
"""

from collections.abc import Iterator
from itertools import groupby
from math import gcd

from testbed.scheduling.policy import Action, Changes, Policy, Split, Stack, View
from testbed.scheduling.rows import (
    OpenStacks,
    Rank,
    free_nodes,
    full_row,
    housekeeping_on_server,
    load,
)


class Balanced(Policy):
    def __init__(self) -> None:
        self._emptiest = OpenStacks(lambda stack: (not _all_free(stack), load(stack)))
        self._most_uneven = OpenStacks(_uneven_first)

    def decide(self, view: View, changes: Changes) -> Iterator[Action]:
        yield from housekeeping_on_server(view, changes)
        if view.stacks:
            yield from self._cut_last_blocks(view, changes)
        for index in self._emptiest, self._most_uneven:
            index.update(changes.nodes)
        while (stack := next(iter(self._emptiest), None)) and _all_free(stack):
            if not (row := full_row(view.pending(), free_nodes(stack))):
                break
            yield from row
            for index in self._emptiest, self._most_uneven:
                index.update(stack.nodes)
        for assignment in self._most_uneven.assign_singly(view.pending()):
            yield assignment
            self._emptiest.update([assignment.node])

    def _cut_last_blocks(self, view: View, changes: Changes) -> Iterator[Split]:
        new = [unit for unit in changes.pending if unit.stage == "map" and not unit.replicas]
        for _, units in groupby(new, lambda unit: unit.job):
            maps = list(units)
            size = len(view.stacks[0].nodes)
            in_a_row = size // gcd(size, maps[0].unsent)  # each map is sent several times
            left_over = len(maps) % in_a_row
            if left_over and view.can_split(maps[-left_over:]):
                yield Split(maps[-left_over:], in_a_row)


def _all_free(stack: Stack) -> bool:
    return stack.number > 0 and len(free_nodes(stack)) == len(stack.nodes)


def _uneven_first(stack: Stack) -> Rank:
    """First where a task evens a stack out, then where it can upset none, then the least loaded."""
    behind = len(free_nodes(stack)[0].tasks) < max(len(node.tasks) for node in stack.nodes)
    return not behind, stack.number > 0, load(stack)
