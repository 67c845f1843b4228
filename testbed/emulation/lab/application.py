"""Every run on containers is a lab: it has services and captures, and takes commands."""

import asyncio
from contextlib import suppress

from testbed.application import Application
from testbed.emulation.cluster import EmulatedCluster
from testbed.emulation.control import taking_calls
from testbed.emulation.lab.captures import Captures
from testbed.emulation.lab.commands import LiveCommands
from testbed.emulation.lab.entrances import Entrances
from testbed.emulation.lab.services import Services
from testbed.emulation.ray.actors import Role
from testbed.events import ClusterReady
from testbed.faults.injector import FaultInjector


class Lab(Application):
    """Around the application that does the work. With none, it lasts until `testbed down`."""

    def __init__(
        self, cluster: EmulatedCluster, injector: FaultInjector, work: Application | None
    ) -> None:
        self._cluster, self._work, entrances = cluster, work, Entrances(cluster)
        self._captures, self._services = Captures(cluster), Services(cluster, entrances)
        self._commands = LiveCommands(cluster, injector, entrances, self._services)

    async def start(self) -> None:
        await self._captures.start()
        await self._services.start()
        if self._work:
            await self._work.start()
        else:
            await self._cluster.launch({node: Role() for node in self._cluster.nodes})

    async def run(self) -> None:
        async with taking_calls(self._commands, self._cluster.workspace.commands):
            if self._work:
                await self._work.run()
                return
            self._cluster.record(ClusterReady())
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._commands.is_down.wait(), self._cluster.experiment.timeout
                )

    async def stop(self) -> None:
        if self._work:
            await self._work.stop()
        await self._captures.stop()

    async def why_stuck(self, gone: set[str]) -> str | None:
        return await self._work.why_stuck(gone) if self._work else None
