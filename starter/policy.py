"""Each task goes to the fastest node that is waiting for work."""

from collections.abc import Iterator

from testbed.scheduling.policy import Action, Assign, Changes, Policy, View


class FastestFirst(Policy):
    def decide(self, view: View, changes: Changes) -> Iterator[Action]:
        for unit in view.pending():
            for node in sorted(view.waiting(), key=lambda node: -node.speed):
                if unit.unsent and node.can_take(unit):
                    yield Assign(unit, node)
