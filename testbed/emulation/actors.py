"""The Ray actors, and the world as the server and a client find it inside their containers."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from testbed.boinc.client import Client
from testbed.boinc.disk import Disk, stderr_of
from testbed.boinc.jobs import Agenda
from testbed.boinc.messages import Report, Task
from testbed.boinc.server import Server
from testbed.boinc.store import Store
from testbed.boinc.wire.project_site import Uploads, listening, project_site
from testbed.boinc.wire.replies import Project, command_line
from testbed.boinc.wire.transport import Transport
from testbed.emulation.machine import SYSTEM_PATH
from testbed.emulation.ray_workers import slot_files
from testbed.events import EventLog
from testbed.experiment import Experiment
from testbed.experiment.topology import Node
from testbed.mapreduce.burning import CORE_SHARE, SCALE
from testbed.mapreduce.program import TASK_ENVIRONMENT

# Inside a container
DISK, EVENTS, LOG = "/var/lib/boinc", "/var/log/events.jsonl", "/var/log/node.log"
SERVER_PORT, PEER_PORT = 80, 31416


class Brief(NamedTuple):
    """What every actor is told."""

    experiment: Experiment
    origin: float  # the machine's monotonic time when the run's clock read zero
    project: Project


class NodeWorld:
    def __init__(self, brief: Brief, node: Node) -> None:
        self._origin, scale = brief.origin, brief.experiment.cpu_scale
        self._slots = slot_files()
        self._environment = {"PATH": SYSTEM_PATH, **TASK_ENVIRONMENT}
        self._environment |= {SCALE: str(scale), CORE_SHARE: str(scale * node.speed)}
        self._events = EventLog(Path(EVENTS), self.now)
        self._log = open(LOG, "a", buffering=1, encoding="utf-8")  # noqa: SIM115
        self.disk = Disk(Path(DISK))

    def now(self) -> float:
        return time.monotonic() - self._origin

    def record(self, event: str, **fields: object) -> None:
        self._events.record(event, **fields)
        self.log(" ".join([event, *(f"{key}={value}" for key, value in fields.items())]))

    def log(self, text: str) -> None:
        print(f"{self.now():9.3f} {text}", file=self._log)

    async def compute(self, task: Task, slot: int) -> Report:
        with self.disk.workplace(task) as folder:
            with (folder / "stderr").open("wb") as output:
                # The shell holds the program back until it is in its slot's cgroup.
                gate = "sh", "-c", 'read _ && exec "$@"', "sh"
                process = await asyncio.create_subprocess_exec(
                    *(*gate, sys.executable, self.disk.path(task.program), command_line(task)),
                    cwd=folder,
                    env=self._environment,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            try:
                await asyncio.to_thread(self._join_slot, process.pid, slot)
                await process.communicate(b"\n")
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                status = await process.wait()
            if printed := stderr_of(folder):
                self.log(f"{task.name} printed:\n{printed}")
            return await asyncio.to_thread(self.disk.collect, task, folder, status)

    def _join_slot(self, pid: int, slot: int) -> None:
        for procs in self._slots[slot]:
            os.write(procs, b"%d" % pid)


class ServerWorld(NodeWorld):
    def __init__(self, brief: Brief) -> None:
        super().__init__(brief, brief.experiment.topology.everyone[0])
        self.uploads = Uploads(self.disk)
        self.holds, self.cut, self.filler = self.uploads.holds, self.disk.cut, self.disk.filler


class ClientWorld(NodeWorld):
    def __init__(self, brief: Brief, node: Node, authenticator: str, address: str) -> None:
        super().__init__(brief, node)
        transport = Transport(brief.project, authenticator, address, self.disk)
        self.call, self.serve = transport.call, transport.serve
        self.download, self.upload = transport.download, transport.upload
        self.copy, self.discard = self.disk.copy, self.disk.discard


class ServerActor:
    def __init__(self, brief: Brief, agenda: Agenda, accounts: dict[str, str]) -> None:
        self._brief, self._agenda, self._accounts = brief, agenda, accounts
        self._listening = AsyncExitStack()

    async def start(self, address: str) -> int:
        """Open the project to clients, and give this process's id."""
        experiment, _, project = self._brief
        world = ServerWorld(self._brief)
        self._server = Server(experiment, self._agenda, Store(Path(DISK, "server.sqlite")), world)
        site = project_site(self._server, world.uploads, project, self._accounts)
        await self._listening.enter_async_context(listening(site, address, SERVER_PORT))
        return os.getpid()

    async def run(self) -> None:
        await self._server.run()


class ClientActor:
    def __init__(self, brief: Brief, node: Node, authenticator: str) -> None:
        self._brief, self._node, self._authenticator = brief, node, authenticator

    async def start(self, address: str) -> int:
        """Get ready to work, and give this process's id."""
        address = f"{address}:{PEER_PORT}"
        world = ClientWorld(self._brief, self._node, self._authenticator, address)
        self._client = Client(self._brief.experiment, self._node, address, world)
        return os.getpid()

    async def run(self) -> None:
        self._work = asyncio.create_task(self._client.run())
        with suppress(asyncio.CancelledError):
            await self._work

    async def stop(self) -> None:
        self._work.cancel()
        await asyncio.wait([self._work])
