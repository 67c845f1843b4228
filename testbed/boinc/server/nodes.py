"""The volunteers as the server knows them, their stacks, and which are waiting for work."""

from asyncio import Future, TimerHandle
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Literal

from sortedcontainers import SortedDict

from testbed.boinc.messages import HostInfo, WorkReply, WorkRequest
from testbed.boinc.server.workunit import Replica, WorkUnit
from testbed.experiment.curves import Curve
from testbed.experiment.topology import SERVER
from testbed.scheduling.policy import HOUSEKEEPING, Unit

Rank = tuple[tuple[float, ...], int, float, str]


@dataclass(slots=True, eq=False)
class PowerStack:
    number: int
    nodes: list["NodeRecord"] = field(default_factory=list)
    state: Literal["on", "draining", "off", "waking"] = "on"
    wakes: TimerHandle | None = None


@dataclass(slots=True, eq=False)
class NodeRecord:
    host: HostInfo
    stack: PowerStack
    position: int
    random: Random
    curve: Curve
    wanted: int = 0
    allowance: int | None = None  # what is left of its daily quota, while it is held to that
    tasks: dict[str, Replica] = field(default_factory=dict)  # sent and not yet reported
    put_off: int = 0  # tasks that it gets again once their inputs are recomputed
    given_up: int = 0  # tasks that it may still run, though the server no longer waits for them
    is_capped: bool = False  # one more task would break the power cap
    price: tuple[float, ...] = ()  # under a cap, the waiting nodes come in this order
    is_away: bool = False  # it hung up, and has not called again
    jobs: tuple[int, ...] = ()  # those of which it has tasks or outputs
    open_request: tuple[WorkRequest, Future[WorkReply]] | None = None
    rank: Rank | None = None  # its place among the waiting

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def slots(self) -> int:
        return self.host.slots

    @property
    def speed(self) -> float:
        return self.host.speed

    @property
    def room(self) -> int:
        wanted = self.wanted if self.allowance is None else min(self.wanted, self.allowance)
        return wanted if self.stack.state == "on" and not self.is_capped else 0

    @property
    def may_be_running(self) -> int:
        return min(self.slots, len(self.tasks) + self.given_up)

    @property
    def watts(self) -> float:
        is_off = self.stack.state == "off"
        return 0.0 if is_off else self.curve.watts(self.may_be_running / self.host.cores)

    @property
    def is_waiting(self) -> bool:
        return self.rank is not None

    def can_take(self, unit: Unit) -> bool:
        if self.host.name == SERVER:
            return unit.stage in HOUSEKEEPING and SERVER not in unit.replicas
        return self.room > 0 and self.suits(unit)

    def suits(self, unit: Unit) -> bool:
        assert isinstance(unit, WorkUnit)
        name = self.host.name
        return name not in unit.replicas and name not in unit.avoids and self.has_memory_for(unit)

    def has_memory_for(self, unit: WorkUnit) -> bool:
        return self.host.memory is None or unit.rules.memory <= self.host.memory


class WaitingRoom:
    """Volunteers with an open request and room for a task, kept in order so nothing scans them."""

    def __init__(self) -> None:
        self._by_rank: SortedDict[Rank, NodeRecord] = SortedDict()

    def __iter__(self) -> Iterator[NodeRecord]:
        """They may be given tasks while this is read. One that still has room comes again."""
        index = 0
        while index < len(self._by_rank):
            rank, node = self._by_rank.peekitem(index)
            yield node
            index = self._by_rank.bisect_right(rank)

    def update(self, node: NodeRecord) -> None:
        if node.rank:
            del self._by_rank[node.rank]
            node.rank = None
        if node.open_request and node.room > 0:
            node.rank = node.price, -node.room, node.random.random(), node.name
            self._by_rank[node.rank] = node
