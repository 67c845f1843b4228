"""The Ray actors. Each does its node's work inside one call of `run`."""

import asyncio
import os
import subprocess
from pathlib import Path

from testbed.boinc.client import Client
from testbed.boinc.jobs import Agenda
from testbed.boinc.server import Server
from testbed.boinc.store import Store
from testbed.boinc.wire.project_site import listening, project_site
from testbed.emulation import stock_client
from testbed.emulation.control import taking_calls
from testbed.emulation.worlds import (
    CONTROL_SOCKET,
    DISK,
    PEER_PORT,
    SERVER_PORT,
    Brief,
    ClientWorld,
    ServerWorld,
)
from testbed.experiment.topology import Node
from testbed.faults.conditions import Conduct


class Role:
    """What a node does. Its public methods are those that `control` calls."""

    async def run(self, brief: Brief, address: str, conduct: Conduct) -> None:
        raise NotImplementedError

    async def behave(self, conduct: Conduct) -> None:
        """Only clients lie, even when a fault's trigger makes the server its target."""


class NodeActor:
    """It has no coroutine methods, or Ray would give it an event loop of its own."""

    def __init__(self, role: Role) -> None:
        self._role = role

    def pid(self) -> int:
        return os.getpid()

    def run(self, brief: Brief, address: str, conduct: Conduct) -> None:
        brief.clock.run(self._role.run(brief, address, conduct))


class ServerRole(Role):
    def __init__(self, agenda: Agenda, accounts: dict[str, Node]) -> None:
        self._agenda, self._accounts = agenda, accounts

    async def joined(self) -> None:
        await self._server.joined()

    async def submit(self) -> None:
        self._submitting.set()

    async def ended(self) -> None:
        await self._ended.wait()

    async def hopeless(self, gone: set[str]) -> str | None:
        return self._server.hopeless(gone)

    async def run(self, brief: Brief, address: str, conduct: Conduct) -> None:
        world, store = ServerWorld(brief), Store(Path(DISK, "server.sqlite"))
        self._server = Server(brief.experiment, self._agenda, store, world)
        self._submitting, self._ended = asyncio.Event(), asyncio.Event()
        site = project_site(self._server, world.uploads, brief.project, self._accounts)
        async with (
            listening(site, address, SERVER_PORT),
            taking_calls(self, Path(DISK, CONTROL_SOCKET)),
        ):
            await self._submitting.wait()
            await self._server.run()
            self._ended.set()
            await asyncio.Future()  # clients still hear that their jobs have ended


class ClientRole(Role):
    def __init__(self, node: Node, authenticator: str) -> None:
        self._node, self._authenticator = node, authenticator

    async def behave(self, conduct: Conduct) -> None:
        self._world.lie, self._world.transport.garbles = conduct

    async def stop(self) -> None:
        self._working.cancel()

    async def run(self, brief: Brief, address: str, conduct: Conduct) -> None:
        self._brief, self._address = brief, f"{address}:{PEER_PORT}"
        self._world = ClientWorld(brief, self._node, self._authenticator, self._address)
        await self.behave(conduct)
        self._working = asyncio.create_task(self._work())
        async with taking_calls(self, Path(DISK, CONTROL_SOCKET)):
            await asyncio.wait([self._working])
        if not self._working.cancelled():
            self._working.result()

    async def _work(self) -> None:
        await Client(self._brief.experiment, self._node, self._address, self._world).run()


class StockRole(ClientRole):
    async def _work(self) -> None:
        brief, node, world = self._brief, self._node, self._world
        limits = node.slots, brief.experiment.boinc.parallel_downloads
        command = stock_client.prepare(Path(DISK), brief.project.url, self._authenticator, *limits)
        reader = stock_client.LogReader(node.name, Path(DISK), world.record)
        async with world.in_slot(0, command, Path(DISK), subprocess.PIPE) as process:
            assert process.stdout
            async for line in process.stdout:
                world.log(text := line.decode(errors="replace").rstrip())
                reader.read(text, world.now())
        raise RuntimeError(f"the stock client of {node.name} stopped by itself; see its log")
