"""What the stack-aware policies share. A row is one task for each of a stack's nodes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from sortedcontainers import SortedDict

from testbed.scheduling.policy import HOUSEKEEPING, Assign, Changes, NodeView, Stack, Unit, View

Rank = tuple[float, ...]


def free_nodes(stack: Stack) -> list[NodeView]:
    """Those that would start a task at once, the least busy first."""
    free = [node for node in stack.nodes if node.room and len(node.tasks) < node.slots]
    return sorted(free, key=lambda node: len(node.tasks))


def load(stack: Stack) -> float:
    return sum(len(node.tasks) for node in stack.nodes) / sum(node.slots for node in stack.nodes)


def housekeeping_on_server(view: View, changes: Changes) -> Iterator[Assign]:
    """One task at near peak current can never be balanced, so it stays out of the stacks."""
    for unit in changes.pending:
        if unit.stage in HOUSEKEEPING and unit.unsent and view.server.can_take(unit):
            yield Assign(unit, view.server)


def full_row(pending: Iterable[Unit], nodes: list[NodeView]) -> list[Assign]:
    """The oldest tasks of one stage that give each node one, or nothing if there are too few."""
    rows: defaultdict[str, dict[NodeView, Unit]] = defaultdict(dict)
    for unit in pending:
        row = rows[unit.stage]
        takers = [node for node in nodes if node not in row and node.can_take(unit)]
        row.update(dict.fromkeys(takers[: unit.unsent], unit))
        if len(row) == len(nodes):
            return [Assign(unit, node) for node, unit in row.items()]
    return []


class OpenStacks:
    """The stacks that have a free slot, kept in order of rank so that no event scans them all."""

    def __init__(self, rank: Callable[[Stack], Rank]) -> None:
        self._rank = rank
        self._by_key: SortedDict[tuple[Rank, str], Stack] = SortedDict()
        self._keys: dict[Stack, tuple[Rank, str]] = {}

    def __iter__(self) -> Iterator[Stack]:
        return map(self._by_key.__getitem__, self._by_key)

    def update(self, nodes: Iterable[NodeView]) -> None:
        for stack in dict.fromkeys(node.stack for node in nodes):
            if stack in self._keys:
                del self._by_key[self._keys.pop(stack)]
            if free_nodes(stack):
                key = self._keys[stack] = (*self._rank(stack), stack.number), stack.nodes[0].name
                self._by_key[key] = stack

    def assign_singly(self, pending: Iterable[Unit]) -> Iterator[Assign]:
        """Give out every task that a free node can take, row or no row."""
        for unit in pending:
            if not self._keys:
                return
            while unit.unsent:
                takers = (n for stack in self for n in free_nodes(stack) if n.can_take(unit))
                if (node := next(takers, None)) is None:
                    break
                yield Assign(unit, node)
                self.update([node])
