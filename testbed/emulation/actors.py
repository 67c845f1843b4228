"""The Ray actors. Each `start` gives its process's id; `run` does the node's work."""

import asyncio
import os
import subprocess
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from testbed.boinc.client import Client
from testbed.boinc.jobs import Agenda
from testbed.boinc.server import Server
from testbed.boinc.store import Store
from testbed.boinc.wire.project_site import listening, project_site
from testbed.emulation import stock_client
from testbed.emulation.worlds import DISK, PEER_PORT, SERVER_PORT, Brief, ClientWorld, ServerWorld
from testbed.experiment.topology import Node
from testbed.faults.conditions import Conduct


class ServerActor:
    def __init__(self, brief: Brief, agenda: Agenda, accounts: dict[str, Node]) -> None:
        self._brief, self._agenda, self._accounts = brief, agenda, accounts
        self._listening = AsyncExitStack()

    async def start(self, address: str) -> int:
        experiment, _, project = self._brief
        world = ServerWorld(self._brief)
        self._server = Server(experiment, self._agenda, Store(Path(DISK, "server.sqlite")), world)
        site = project_site(self._server, world.uploads, project, self._accounts)
        await self._listening.enter_async_context(listening(site, address, SERVER_PORT))
        return os.getpid()

    async def joined(self) -> None:
        await self._server.joined()

    async def run(self) -> None:
        await self._server.run()

    async def hopeless(self, gone: set[str]) -> str | None:
        return self._server.hopeless(gone)

    async def behave(self, conduct: Conduct) -> None:
        """The server never lies, even when a fault's trigger makes it the target."""


class ClientActor:
    def __init__(self, brief: Brief, node: Node, authenticator: str) -> None:
        self._brief, self._node, self._authenticator = brief, node, authenticator

    async def start(self, address: str) -> int:
        self._address = f"{address}:{PEER_PORT}"
        self._world = ClientWorld(self._brief, self._node, self._authenticator, self._address)
        return os.getpid()

    async def behave(self, conduct: Conduct) -> None:
        self._world.lie, self._world.transport.garbles = conduct

    async def run(self) -> None:
        self._working = asyncio.create_task(self._work())
        with suppress(asyncio.CancelledError):
            await self._working

    async def stop(self) -> None:
        self._working.cancel()
        await asyncio.wait([self._working])

    async def _work(self) -> None:
        await Client(self._brief.experiment, self._node, self._address, self._world).run()


class StockActor(ClientActor):
    async def _work(self) -> None:
        (experiment, _, project), node, world = self._brief, self._node, self._world
        limits = node.slots, experiment.boinc.parallel_downloads
        command = stock_client.prepare(Path(DISK), project.url, self._authenticator, *limits)
        reader = stock_client.LogReader(node.name, Path(DISK), world.record)
        async with world.in_slot(0, command, Path(DISK), subprocess.PIPE) as process:
            assert process.stdout
            async for line in process.stdout:
                world.log(text := line.decode(errors="replace").rstrip())
                reader.read(text, world.now())
        raise RuntimeError(f"the stock client of {node.name} stopped by itself; see its log")
