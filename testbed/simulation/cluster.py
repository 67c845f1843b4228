"""The twin's server and nodes, which can be started, killed and changed."""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine
from typing import Any

from testbed.boinc.client import Client
from testbed.boinc.jobs import Agenda
from testbed.boinc.server import Server
from testbed.boinc.store import Store
from testbed.boinc.world import Saved
from testbed.experiment import Experiment
from testbed.experiment.topology import SERVER
from testbed.faults.conditions import Condition, Cut
from testbed.simulation.worlds import ClientWorld, NodeWorld, ServerWorld, Twin


class SimulatedCluster:
    def __init__(self, experiment: Experiment, agenda: Agenda, store: Store, twin: Twin) -> None:
        self.record = twin.record
        self._experiment, self._agenda, self._store, self._twin = experiment, agenda, store, twin
        self._saved: defaultdict[str, Saved] = defaultdict(Saved)
        self._worlds: dict[str, NodeWorld] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._submitting = asyncio.Event()
        self._ended = asyncio.Future[None]()
        for node in experiment.topology.everyone:
            self._start(node.name)

    async def joined(self) -> None:
        await self._twin.server.joined()

    async def work(self) -> None:
        self._submitting.set()
        await self._ended

    async def shut_down(self) -> None:
        self._twin.server.close()
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def change(self, before: Condition, after: Condition) -> None:
        name = after.node.name
        if before.alive and not after.alive:
            self._worlds[name].record = lambda event, **fields: None  # the dead write nothing
            self._running.pop(name).cancel()
            if name == SERVER:
                self._twin.server.close()
        self._twin.machines.change(after)
        if after.alive and not before.alive:
            self._start(name)

    async def partition(self, cuts: list[Cut]) -> None:
        self._twin.machines.partition(cuts)

    def wipe(self, node: str) -> None:
        self._saved.pop(node, None)

    async def hopeless(self, gone: set[str]) -> str | None:
        return self._twin.server.hopeless(gone)

    def _start(self, name: str) -> None:
        work: Coroutine[Any, Any, None]
        if name == SERVER:
            self._worlds[name] = world = ServerWorld(self._twin, name)
            self._twin.server = Server(self._experiment, self._agenda, self._store, world)
            work = self._serve(self._twin.server)
        else:
            self._worlds[name] = own = ClientWorld(self._twin, name, self._saved[name])
            work = Client(self._experiment, self._twin.machines.named[name].built, name, own).run()
        self._running[name] = asyncio.create_task(work)
        self._running[name].add_done_callback(self._stopped)

    async def _serve(self, server: Server) -> None:
        await self._submitting.wait()
        await server.run()

    def _stopped(self, task: asyncio.Task[None]) -> None:
        """The server has finished, or there is a bug to be raised."""
        if task.cancelled() or self._ended.done():
            return
        if error := task.exception():
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)
