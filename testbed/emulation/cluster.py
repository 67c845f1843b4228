"""An emulated run's server and nodes, which can be started, killed and changed."""

import asyncio
import secrets
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError

from testbed.boinc.wire.replies import Project
from testbed.boinc.wire.signing import SigningKey
from testbed.emulation import actors, worlds
from testbed.emulation.addresses import control_address, data_address
from testbed.emulation.cgroups import Cgroups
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

_START_SECONDS = 300


@dataclass
class Member:
    number: int
    node: Node  # as it was built
    authenticator: str = field(default_factory=lambda: secrets.token_hex(16))
    container: Container = field(init=False)
    cgroups: Cgroups = field(init=False)
    actor: Any = None  # None while it is dead


class EmulatedCluster:
    def __init__(self, workspace: Workspace, orders: Orders) -> None:
        self._workspace, self._orders = workspace, orders
        self._experiment = experiment = orders.experiment
        nodes = experiment.topology.everyone
        self._members = {node.name: Member(number, node) for number, node in enumerate(nodes)}
        self._containers = Containers(workspace.run_id, workspace.conductor_lock)
        self._network = Network(experiment)
        self.record = EventLog(orders.folder.events, self.now).record
        self.meter = Meter(SampleLog(orders.folder.samples), self._network, self.now, self.record)
        key = SigningKey.generate() if any(node.client == "stock" for node in nodes) else None
        project = Project(f"http://{data_address(0)}/", time.time() - self.now(), key)
        self._brief = worlds.Brief(experiment, orders.origin, project)
        self._submitting = asyncio.Event()
        self._watchers: set[asyncio.Task[None]] = set()
        self._lost: set[str] = set()  # died, but not by a fault of ours

    def now(self) -> float:
        return time.monotonic() - self._orders.origin

    def build(self) -> None:
        """Ray, and then containers, links and limits."""
        how = {"delay": self._network.delay_method, "congestion_control": CONGESTION_CONTROL}
        self.record("network_built", run=self._workspace.run_id, **how)
        self._workspace.ray.mkdir()
        start_ray(self._workspace.ray)  # by itself: on a busy machine it gives up
        pool, members = ThreadPoolExecutor(4), self._members.values()
        try:
            list(pool.map(self._provide, members, [member.node for member in members]))
        finally:
            pool.shutdown(cancel_futures=True)

    async def joined(self) -> None:
        self.ended = asyncio.Future[None]()
        try:
            async with asyncio.timeout(_START_SECONDS):
                server, *_ = members = self._members.values()
                await asyncio.gather(*(self._start_actor(each, Conduct()) for each in members))
                for member in members:
                    self._set_to_work(member)
                await server.actor.joined.remote()
        except (RayError, TimeoutError) as error:
            raise CannotEmulate(f"the nodes did not all start: {error or 'no answer'}") from error

    async def work(self) -> None:
        self.meter.forget_set_up()
        self._submitting.set()
        await self.ended

    def shut_down(self) -> None:
        """Stop the clients, so that the meter's last sample covers all that they did."""
        clients = [each.actor for each in self._members.values() if each.actor and each.number]
        if stops := [actor.stop.remote() for actor in clients]:
            ray.wait(stops, num_returns=len(stops), timeout=2)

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
            await self._start_actor(member, after.conduct)
            self._set_to_work(member)
            before = after._replace(paused=False)
        if before.paused != after.paused:
            await asyncio.to_thread(member.container.freeze, after.paused)
        if before.node.speed != after.node.speed:
            self._limit(member, after.node)
        if (before.node.up, before.node.down) != (after.node.up, after.node.down):
            await asyncio.to_thread(self._network.shape, member.number, after.node)
        if before.conduct != after.conduct:
            told = member.actor.behave.remote(after.conduct)
            if not after.paused:  # or it hears when it wakes
                await told

    async def partition(self, cuts: list[Cut]) -> None:
        numbered = [[[self._members[name].number for name in side] for side in cut] for cut in cuts]
        await asyncio.to_thread(self._network.partition, numbered)

    def wipe(self, node: str) -> None:
        shutil.rmtree(self._workspace.disk(self._members[node].number), ignore_errors=True)

    async def hopeless(self, gone: set[str]) -> str | None:
        cause: str | None = None
        with suppress(RayActorError):  # it may be killed as we ask
            if server := self._members[SERVER].actor:
                cause = await server.hopeless.remote(gone)
        return cause

    def _provide(self, member: Member, node: Node) -> None:
        """All that a node needs but its actor, at the start and after each death."""
        workspace, folder, number = self._workspace, self._orders.folder, member.number
        workspace.disk(number).mkdir(exist_ok=True)
        folder.log(node.name).touch()
        writable = {
            worlds.DISK: workspace.disk(number),
            worlds.EVENTS: folder.events,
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
        share, cores = node.speed * self._experiment.cpu_scale, node.cores
        if node.client == "stock":  # it starts its own tasks, so they all share one slot
            share, cores = share * min(cores, node.slots), 1
        member.cgroups.limit(share, cores)

    async def _start_actor(self, member: Member, conduct: Conduct) -> None:
        place = member.container.pid, control_address(member.number), member.cgroups
        if member.node.client:
            kind = actors.StockActor if member.node.client == "stock" else actors.ClientActor
            actor = start_actor(kind, *place, self._brief, member.node, member.authenticator)
        else:
            accounts = {m.authenticator: m.node for m in self._members.values() if m.number}
            actor = start_actor(
                actors.ServerActor, *place, self._brief, self._orders.agenda, accounts
            )
        pid = await actor.start.remote(address := data_address(member.number))
        await actor.behave.remote(conduct)
        member.actor = actor
        self.record("node_started", node=member.node.name, address=address, pid=pid)

    def _set_to_work(self, member: Member) -> None:
        self._watchers.add(asyncio.create_task(self._watch(member, member.actor)))

    async def _watch(self, member: Member, actor: Any) -> None:
        """The run ends with the server. A volunteer may die; that is BOINC's business."""
        try:
            if not member.number:
                await self._submitting.wait()
            await actor.run.remote()
            if member.number:
                return
        except RayActorError:
            if member.actor is not actor:  # we killed it
                return
            member.actor = None
            self._lost.add(member.node.name)
            self.record("node_lost", node=member.node.name)
            if member.number:
                return
            self.record("run_stopped", cause="The run cannot finish: the server died.")
        except RayError as error:
            if not self.ended.done():
                self.ended.set_exception(error)
        if not self.ended.done():
            self.ended.set_result(None)
