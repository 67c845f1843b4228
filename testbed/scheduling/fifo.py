"""Hadoop's default: the oldest task goes to the waiting node with the most free slots."""

from collections.abc import Iterator

from testbed.scheduling.policy import Action, Assign, Changes, Policy, View


class Fifo(Policy):
    def decide(self, view: View, changes: Changes) -> Iterator[Action]:
        for unit in view.pending():
            if next(view.waiting(), None) is None:
                return
            while unit.unsent:
                node = next((node for node in view.waiting() if node.can_take(unit)), None)
                if node is None:
                    break
                yield Assign(unit, node)
