"""The world as the server and a client find it in the twin."""

import asyncio
from collections.abc import Iterable
from contextvars import Context
from dataclasses import dataclass, field

from testbed.boinc.disk import Disk
from testbed.boinc.messages import File, Peer, Report, Task, WorkReply, WorkRequest, digest
from testbed.boinc.server.server import Server
from testbed.boinc.world import (
    CONNECT_SECONDS,
    HOLD_SECONDS,
    STALL_SECONDS,
    FindOutput,
    Refused,
    Saved,
    Unreachable,
)
from testbed.events import Record, ResultCorrupted
from testbed.experiment.topology import SERVER
from testbed.simulation.clock import owned_by
from testbed.simulation.nodes import SimulatedNodes
from testbed.simulation.tasks import Tasks

# The size of the XML, in bytes. A test holds these to the real messages.
_REQUEST, _HELD_TASK, _REPORT, _REPORTED_FILE = 400, 60, 100, 130
_REPLY, _TASK, _INPUT, _HOLDER, _OUTPUT = 100, 1000, 280, 80, 330
_UPLOAD_HEAD = 500


@dataclass
class Twin:
    """What all nodes of a simulated run share."""

    nodes: SimulatedNodes
    tasks: Tasks
    disk: Disk
    record: Record
    server: Server = field(init=False)
    serving: dict[str, FindOutput] = field(default_factory=dict)  # by address
    on_server: Context = field(default_factory=lambda: owned_by(SERVER))


class SimulatedWorld:
    def __init__(self, twin: Twin, name: str) -> None:
        self.now, self.record = asyncio.get_running_loop().time, twin.record
        self._twin = twin
        self._name = name
        self._node = twin.nodes.named[name]

    async def compute(self, task: Task, slot: int) -> Report:
        report = await self._twin.tasks.compute(self._node, task)
        if self._node.behaviour.lie and report.outputs:
            self.record(ResultCorrupted(self._name, task.name, digest(report.outputs)))
        return report


class SimulatedServerWorld(SimulatedWorld):
    def holds(self, file: File) -> bool:
        return True  # a client reports only after its upload, and no simulated byte is damaged

    def cut(self, files: list[File], names: list[str]) -> list[File]:
        return self._twin.disk.cut(files, names)

    def filler(self, name: str, size: int) -> File:
        return File(name, size, name)


class SimulatedClientWorld(SimulatedWorld):
    """A node's address is its name."""

    def __init__(self, twin: Twin, name: str, saved: Saved) -> None:
        super().__init__(twin, name)
        self.saved = saved
        self._send, self._server = twin.nodes.send, twin.nodes.named[SERVER]
        self._held: tuple[float, asyncio.Future[WorkReply]] | None = None  # since when
        self._lapse: asyncio.TimerHandle | None = None

    async def call(self, request: WorkRequest) -> WorkReply:
        await self._send(self._node, self._server, request_bytes(request), round_trips=1.5)
        answer = self._twin.on_server.run(self._twin.server.handle, request)
        self._held = self.now(), answer
        reply = await answer
        await self._send(self._server, self._node, reply_bytes(reply), round_trips=0.5)
        return reply

    def watch_held_request(self) -> None:
        """A client that is in reach renews its request as it lapses, which is not simulated."""
        if self._lapse:
            self._lapse.cancel()
        if self._held and not self._twin.nodes.can_reach(self._node, self._server):
            since, answer = self._held
            left = HOLD_SECONDS - (self.now() - since) % HOLD_SECONDS
            self._lapse = self._twin.on_server.run(
                answer.get_loop().call_later, left, _lapse, answer
            )

    async def download(self, file: File, job: int, peer: Peer | None) -> str:
        if peer is None:
            await self._send(self._server, self._node, file.size, 2, STALL_SECONDS)
            return file.md5
        source, find = self._twin.nodes.named[peer.name], self._twin.serving.get(peer.address)
        if source.present.nat:
            await asyncio.sleep(CONNECT_SECONDS)
            raise Unreachable("no answer")
        if not (find and find(job, file.md5)):
            await self._send(source, self._node, 0, 2 if find else 1, STALL_SECONDS)
            raise Refused("HTTP 404") if find else Unreachable("the connection was refused")
        garbled = source.behaviour.garbles and file.size
        await self._send(source, self._node, file.size, 2, STALL_SECONDS)
        return "garbled" if garbled else file.md5

    async def upload(self, files: tuple[File, ...]) -> None:
        size = sum([_UPLOAD_HEAD + file.size for file in files])
        await self._send(self._node, self._server, size, round_trips=1 + len(files))

    async def serve(self, find: FindOutput) -> None:
        self._twin.serving[self._name] = find
        try:
            await asyncio.Future()
        finally:
            del self._twin.serving[self._name]

    def save(self) -> None:
        """The cluster keeps `saved` itself."""

    def copy(self, own: File, wanted: File) -> None:
        """The shared disk already has it."""

    def discard(self, files: Iterable[File]) -> None:
        """The shared disk keeps them for the server."""


def _lapse(answer: asyncio.Future[WorkReply]) -> None:
    if not answer.done():
        answer.set_result(WorkReply())


def request_bytes(request: WorkRequest) -> int:
    reports = sum(_REPORT + _REPORTED_FILE * len(each.outputs) for each in request.reports)
    return _REQUEST + _HELD_TASK * len(request.holding) + reports


def reply_bytes(reply: WorkReply) -> int:
    return _REPLY + sum(
        _TASK
        + _OUTPUT * task.output_count
        + sum([_INPUT + _HOLDER * len(each.holders) for each in task.inputs])
        for task in reply.tasks
    )
