"""An emulated run's server and nodes, which can be started, killed and changed."""

import asyncio
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError

from testbed.boinc.wire.replies import Project
from testbed.boinc.wire.signing import SigningKey
from testbed.emulation import actors, control, worlds
from testbed.emulation.addresses import control_address, data_address
from testbed.emulation.cgroups import Cgroups
from testbed.emulation.clock import Clock
from testbed.emulation.containers import Container, Containers
from testbed.emulation.launcher import Orders
from testbed.emulation.meter import Meter
from testbed.emulation.network import CONGESTION_CONTROL, Network
from testbed.emulation.ray_workers import start_actor, start_ray
from testbed.emulation.workspace import Workspace
from testbed.errors import CannotEmulate
from testbed.events import EventLog
from testbed.experiment.topology import SERVER, Node
from testbed.faults.conditions import Condition, Conduct, Cut
from testbed.results.samples import SampleLog

_START_SECONDS, _LOOK_SECONDS = 300, 0.002


@dataclass
class Member:
    number: int
    node: Node  # as it was built
    authenticator: str = field(default_factory=lambda: secrets.token_hex(16))
    container: Container = field(init=False)
    cgroups: Cgroups = field(init=False)
    actor: Any = None  # None while it is dead
    running: Any = None  # Ray's reference to its actor's `run`


class EmulatedCluster:
    def __init__(self, workspace: Workspace, orders: Orders) -> None:
        self._workspace, self._orders = workspace, orders
        self._experiment = experiment = orders.experiment
        nodes = experiment.topology.everyone
        self._members = {node.name: Member(number, node) for number, node in enumerate(nodes)}
        self._containers = Containers(workspace.run_id, workspace.conductor_lock)
        self._network = Network(experiment, orders.pace.dilation)
        # Set-up is no part of the experiment, so until it ends the clock keeps wall time.
        self.clock = Clock(orders.origin)
        self.record = EventLog(orders.folder.events, lambda: self.clock.now()).record
        samples = SampleLog(orders.folder.samples)
        self.meter = Meter(samples, self._network, orders.pace, workspace.overruns, self.record)
        self._submitting = False
        self._watchers: set[asyncio.Task[None]] = set()
        self._lost: set[str] = set()  # died, but not by a fault of ours

    def build(self) -> None:
        """Ray, containers, links, limits and actors. Then the clock slows to the run's pace."""
        how = {"delay": self._network.delay_method, "congestion_control": CONGESTION_CONTROL}
        self.record("network_built", run=self._workspace.run_id, **how)
        self._workspace.ray.mkdir()
        start_ray(self._workspace.ray)  # by itself: on a busy machine it gives up
        pool, members = ThreadPoolExecutor(4), self._members.values()
        try:
            list(pool.map(self._provide, members, [member.node for member in members]))
        finally:
            pool.shutdown(cancel_futures=True)
        asyncio.run(self._start_actors())
        stock = any(member.node.client == "stock" for member in members)
        key, pace = SigningKey.generate() if stock else None, self._orders.pace
        self.clock = clock = self.clock.dilated(pace.dilation)
        epoch = time.time() - clock.now() * pace.dilation
        project = Project(f"http://{data_address(0)}/", epoch, key, pace.dilation)
        self._brief = worlds.Brief(self._experiment, clock, pace.headroom, project)

    async def joined(self) -> None:
        self.ended = asyncio.Future[None]()
        server, *clients = self._members.values()
        async with _starting():
            await self._set_to_work(server, Conduct())
            await asyncio.gather(*(self._set_to_work(each, Conduct()) for each in clients))
            await control.call(self._socket(server), "joined")

    async def work(self) -> None:
        self._submitting = True
        if self._members[SERVER].actor:
            self._spawn(self._submit())
        await self.ended

    async def shut_down(self) -> None:
        """Stop the clients, so that the meter's last sample covers all that they did."""
        clients = [each for each in self._members.values() if each.actor and each.number]
        for client in clients:
            self._spawn(self._tell(client, "stop"))
        runs = [client.running for client in clients]
        await asyncio.to_thread(ray.wait, runs, num_returns=len(runs), timeout=2)

    async def change(self, before: Condition, after: Condition) -> None:
        member = self._members[after.node.name]
        if member.node.name in self._lost:
            return
        if not after.alive:
            if before.alive:
                member.actor = None
                await asyncio.to_thread(member.container.kill)
            return
        if not before.alive:
            await asyncio.to_thread(self._provide, member, after.node)
            await self._start_actor(member)
            await self._set_to_work(member, after.conduct)
            if not member.number and self._submitting:
                self._spawn(self._submit())
            before = after._replace(paused=False)
        if before.paused != after.paused:
            await asyncio.to_thread(member.container.freeze, after.paused)
        if before.node.speed != after.node.speed:
            self._limit(member, after.node)
        if (before.node.up, before.node.down) != (after.node.up, after.node.down):
            await asyncio.to_thread(self._network.shape, member.number, after.node)
        if before.conduct != after.conduct:
            told = self._spawn(self._tell(member, "behave", after.conduct))
            if not after.paused:  # or it hears when it wakes
                await told

    async def partition(self, cuts: list[Cut]) -> None:
        numbered = [[[self._members[name].number for name in side] for side in cut] for cut in cuts]
        await asyncio.to_thread(self._network.partition, numbered)

    def wipe(self, node: str) -> None:
        shutil.rmtree(self._workspace.disk(self._members[node].number), ignore_errors=True)

    async def hopeless(self, gone: set[str]) -> str | None:
        cause: str | None = None
        with suppress(ConnectionError, FileNotFoundError):  # it may be killed as we ask
            cause = await control.call(self._socket(self._members[SERVER]), "hopeless", gone)
        return cause

    def _provide(self, member: Member, node: Node) -> None:
        """All that a node needs but its actor, at the start and after each death."""
        workspace, folder, number = self._workspace, self._orders.folder, member.number
        workspace.disk(number).mkdir(exist_ok=True)
        folder.log(node.name).touch()
        writable = {
            worlds.DISK: workspace.disk(number),
            worlds.EVENTS: folder.events,
            worlds.OVERRUNS: workspace.overruns,
            worlds.LOG: folder.log(node.name),
            str(workspace.ray): workspace.ray,
        }
        member.container = self._containers.start(node.name, writable)
        member.cgroups = Cgroups(member.container.pid)
        member.cgroups.create_slots(1 if node.client == "stock" else node.slots)
        self._limit(member, node)
        self._network.attach(number, node, member.container.pid)
        self.meter.add(number, node.name, member.cgroups)

    def _limit(self, member: Member, node: Node) -> None:
        pace, cores = self._orders.pace, node.cores
        share = node.speed * self._experiment.cpu_scale * pace.headroom / pace.dilation
        if node.client == "stock":  # it starts its own tasks, so they all share one slot
            share, cores = share * min(cores, node.slots), 1
        member.cgroups.limit(share, cores)

    async def _start_actors(self) -> None:
        async with _starting():
            await asyncio.gather(*map(self._start_actor, self._members.values()))

    async def _start_actor(self, member: Member) -> None:
        place = member.container.pid, control_address(member.number), member.cgroups
        role: actors.Role
        if member.node.client:
            kind = actors.StockRole if member.node.client == "stock" else actors.ClientRole
            role = kind(member.node, member.authenticator)
        else:
            accounts = {m.authenticator: m.node for m in self._members.values() if m.number}
            role = actors.ServerRole(self._orders.agenda, accounts)
        actor = start_actor(actors.NodeActor, *place, role)
        pid, member.actor = await actor.pid.remote(), actor
        address = data_address(member.number)
        self.record("node_started", node=member.node.name, address=address, pid=pid)

    async def _set_to_work(self, member: Member, conduct: Conduct) -> None:
        """Returns once the actor takes calls."""
        (socket := self._socket(member)).unlink(missing_ok=True)
        member.running = member.actor.run.remote(self._brief, data_address(member.number), conduct)
        watching = self._spawn(self._watch(member, member.actor))
        while not (socket.exists() or watching.done()):
            await asyncio.sleep(_LOOK_SECONDS)
        if watching.done() and self.ended.done():
            self.ended.result()  # raises what the actor raised

    async def _watch(self, member: Member, actor: Any) -> None:
        """The run ends if the server dies. A volunteer may die; that is BOINC's business."""
        try:
            await member.running
        except RayActorError:
            if member.actor is not actor:  # we killed it
                return
            member.actor = None
            self._lost.add(member.node.name)
            self.record("node_lost", node=member.node.name)
            if not member.number:
                self.record("run_stopped", cause="The run cannot finish: the server died.")
                self._end()
        except RayError as error:
            if not self.ended.done():
                self.ended.set_exception(error)

    async def _submit(self) -> None:
        with suppress(ConnectionError):  # it was killed, and is asked again when it returns
            await control.call(socket := self._socket(self._members[SERVER]), "submit")
            await control.call(socket, "ended")
            self._end()

    async def _tell(self, member: Member, method: str, *arguments: object) -> None:
        with suppress(ConnectionError, FileNotFoundError):  # its watcher reports a death
            await control.call(self._socket(member), method, *arguments)

    def _end(self) -> None:
        if not self.ended.done():
            self.ended.set_result(None)

    def _socket(self, member: Member) -> Path:
        return self._workspace.disk(member.number) / worlds.CONTROL_SOCKET

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._watchers.add(task := asyncio.create_task(work))
        return task


@asynccontextmanager
async def _starting() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_START_SECONDS):
            yield
    except (RayError, OSError) as error:
        raise CannotEmulate(f"the nodes did not all start: {error or 'no answer'}") from error
