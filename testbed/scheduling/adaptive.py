"""For volunteers of unequal speed: the open problems of the BOINC-MR paper.

A node's *slowness* is how long its tasks take, from sending to report, over the median of their
stage. That covers its CPU and its link alike, and needs nothing that a node says of itself.
"""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterator

from testbed.scheduling.policy import (
    Action,
    Assign,
    Changes,
    Duplicate,
    NodeView,
    Policy,
    ReplicaView,
    Unit,
    View,
    WakeAt,
)

SLOW = 2.0  # a node is slow from this slowness on
OVERDUE = 1.5  # a task straggles from this many medians on

StageKey = tuple[int, str]


class Adaptive(Policy):
    def __init__(self) -> None:
        self._durations: defaultdict[StageKey, list[float]] = defaultdict(list)  # sorted
        self._running: dict[StageKey, dict[ReplicaView, None]] = {}  # with no backup; oldest first
        self._stragglers: dict[ReplicaView, None] = {}  # that wait for a backup
        self._slowness: dict[str, float] = {}
        self._slow: dict[str, NodeView] = {}
        self._pending_since: dict[Unit, float] = {}
        self._directed: Counter[tuple[int, str]] = Counter()  # bytes, by job and holder
        self._slots = 0

    def decide(self, view: View, changes: Changes) -> Iterator[Action]:
        self._slots = self._slots or sum(node.slots for node in view.nodes.values())
        self._pending_since |= dict.fromkeys(changes.pending, view.now)
        for attempt in changes.reported:
            self._learn(view, attempt)
        yield from self._notice_stragglers(view)
        yield from self._assign(view)
        yield from self._back_up(view)

    def order_holders(self, job: int, size: int, holders: list[NodeView]) -> list[NodeView]:
        """First the one that would be done soonest with all that has been directed to it."""

        def busy_for(node: NodeView) -> tuple[bool, float]:
            load = self._directed[job, node.name] + size
            return node.name in self._slow, load * self._slowness.get(node.name, 1)

        ordered = sorted(holders, key=busy_for)
        if ordered:
            self._directed[job, ordered[0].name] += size
        return ordered

    def _learn(self, view: View, attempt: ReplicaView) -> None:
        key, took = _key(attempt.unit), view.now - attempt.sent
        self._running.get(key, {}).pop(attempt, None)
        self._stragglers.pop(attempt, None)
        if attempt.state in ("returned", "valid") and took > 0:
            insort(self._durations[key], took)
            latest = took / self._median(key)
            self._rate(view, attempt.node, (self._slowness.get(attempt.node, latest) + latest) / 2)

    def _rate(self, view: View, name: str, slowness: float) -> None:
        self._slowness[name] = slowness
        if slowness >= SLOW:
            self._slow[name] = view.nodes[name]
        else:
            self._slow.pop(name, None)

    def _notice_stragglers(self, view: View) -> Iterator[WakeAt]:
        for key, running in list(self._running.items()):
            while running and self._durations[key]:
                oldest = next(iter(running))
                if (due := oldest.sent + OVERDUE * self._median(key)) > view.now:
                    yield WakeAt(due)
                    break
                del running[oldest]
                self._stragglers[oldest] = None
            if not running:
                del self._running[key]

    def _assign(self, view: View) -> Iterator[Action]:
        """As FIFO, but a slow node gets only what it will finish before the work runs out."""

        def has_taker(unit: Unit) -> bool:
            slow = (node.can_take(unit) for node in self._slow.values())
            return bool(self._fast_taker(view, unit)) or any(slow)

        for unit in view.pending(has_taker) if any(view.waiting()) else ():
            if not any(view.waiting()):
                return
            while unit.unsent and (node := self._fast_taker(view, unit)):
                yield from self._send(Assign(unit, node))
            for node in [node for node in self._slow.values() if node.can_take(unit)]:
                if not unit.unsent:
                    break
                slowness, median = self._slowness[node.name], self._median(_key(unit))
                # Some units suit no fast node, so none waits longer than a slow one would take.
                patience = self._pending_since[unit] + slowness * (median or self._longest())
                if view.backlog * unit.unsent > slowness * self._slots or view.now >= patience:
                    yield from self._send(Assign(unit, node))
                else:
                    yield WakeAt(patience)

    def _back_up(self, view: View) -> Iterator[Action]:
        """A fast node with nothing else to do repeats a straggler."""
        for attempt in list(self._stragglers) if next(view.waiting(), None) else ():
            if not attempt.unit.can_duplicate or attempt.state != "sent":
                del self._stragglers[attempt]
            elif node := self._fast_taker(view, attempt.unit):
                del self._stragglers[attempt]
                yield from self._send(Duplicate(attempt.unit, node))

    def _fast_taker(self, view: View, unit: Unit) -> NodeView | None:
        return next(
            (n for n in view.waiting() if n.can_take(unit) and not self._lags(view, n)), None
        )

    def _lags(self, view: View, node: NodeView) -> bool:
        """Known to be slow, or overdue with a task now."""
        return node.name in self._slow or any(
            0 < SLOW * self._median(_key(each.unit)) < view.now - each.sent
            for each in node.tasks.values()
        )

    def _send(self, action: Assign | Duplicate) -> Iterator[Action]:
        yield action
        unit = action.unit
        self._running.setdefault(_key(unit), {})[unit.replicas[action.node.name]] = None

    def _median(self, key: StageKey) -> float:
        durations = self._durations[key]
        return durations[len(durations) // 2] if durations else 0.0

    def _longest(self) -> float:
        return max(map(self._median, self._durations))


def _key(unit: Unit) -> StageKey:
    return unit.job, unit.stage
