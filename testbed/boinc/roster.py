"""The volunteers as the server knows them, and which of them are waiting for work."""

from asyncio import Future
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from sortedcontainers import SortedDict

from testbed.boinc.jobs import Job
from testbed.boinc.messages import Host, WorkReply, WorkRequest
from testbed.boinc.workunit import Replica, WorkUnit
from testbed.scheduling.policy import Unit


@dataclass(slots=True, eq=False)
class Volunteer:
    host: Host
    jobs: dict[int, Job]  # all of the server's
    random: Random
    room: int = 0
    tasks: dict[str, Replica] = field(default_factory=dict)  # sent and not yet reported
    open_request: tuple[WorkRequest, Future[WorkReply]] | None = None
    rank: tuple[int, float, str] | None = None  # its place among the waiting

    @property
    def name(self) -> str:
        return self.host.name

    def can_take(self, unit: Unit) -> bool:
        assert isinstance(unit, WorkUnit)
        memory = self.host.memory
        fits = memory is None or self.jobs[unit.job].plan.memory <= memory
        return self.room > 0 and fits and self.name not in unit.replicas


class WaitingRoom:
    """Volunteers with an open request and room for a task, kept in order so nothing scans them."""

    def __init__(self) -> None:
        self._by_rank: SortedDict[tuple[int, float, str], Volunteer] = SortedDict()

    def __iter__(self) -> Iterator[Volunteer]:
        return map(self._by_rank.__getitem__, self._by_rank)

    def update(self, volunteer: Volunteer) -> None:
        if volunteer.rank:
            del self._by_rank[volunteer.rank]
            volunteer.rank = None
        if volunteer.open_request and volunteer.room > 0:
            volunteer.rank = -volunteer.room, volunteer.random.random(), volunteer.name
            self._by_rank[volunteer.rank] = volunteer
