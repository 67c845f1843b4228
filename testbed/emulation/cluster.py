"""Builds a run's cluster and runs the experiment on it."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayActorError

from testbed.boinc.wire.replies import Project
from testbed.emulation import actors
from testbed.emulation.cgroups import Cgroups
from testbed.emulation.containers import Containers
from testbed.emulation.launcher import Orders
from testbed.emulation.meter import Meter
from testbed.emulation.network import CONGESTION_CONTROL, Network, control_address, data_address
from testbed.emulation.ray_workers import start_actor, start_ray
from testbed.emulation.workspace import Workspace
from testbed.errors import CannotEmulate
from testbed.events import EventLog
from testbed.experiment.topology import Node
from testbed.results.samples import SampleLog

_START_SECONDS = 300
_GRACE_SECONDS = 10  # for the server to notice its own timeout


@dataclass
class Member:
    """A node that has its container, its links and its CPU limit."""

    number: int
    node: Node
    container_pid: int
    cgroups: Cgroups
    actor: Any = None


class Cluster:
    def __init__(self, workspace: Workspace, orders: Orders) -> None:
        self._workspace = workspace
        self._orders = orders
        self._experiment = experiment = orders.experiment
        self._record = EventLog(orders.folder.events, self._now).record
        self._containers = Containers(workspace.run_id, workspace.conductor_lock)
        self._network = Network(experiment)
        self._meter = Meter(SampleLog(orders.folder.samples), self._network, self._now)
        self._authenticators = {n.name: secrets.token_hex(16) for n in experiment.topology.clients}
        project = Project(f"http://{data_address(0)}/", epoch=time.time() - self._now())
        self._brief = actors.Brief(experiment, orders.origin, project)

    def run(self) -> None:
        self._record(
            "network_built",
            run=self._workspace.run_id,
            delay=self._network.delay_method,
            congestion_control=CONGESTION_CONTROL,
        )
        server, *clients = self._start()
        with self._meter:
            self._supervise(server, clients)
            ray.wait(
                [each.actor.stop.remote() for each in clients], num_returns=len(clients), timeout=2
            )

    def _start(self) -> list[Member]:
        nodes = self._experiment.topology.everyone
        self._workspace.ray.mkdir()
        pool = ThreadPoolExecutor(4)
        try:
            provided = pool.map(self._provide, range(len(nodes)), nodes)
            start_ray(self._workspace.ray)  # in this thread: Ray's processes die with their starter
            members = list(provided)
        finally:
            pool.shutdown(cancel_futures=True)
        starting = [self._start_actor(member) for member in members]
        try:
            pids = ray.get(starting, timeout=_START_SECONDS)
        except ray.exceptions.RayError as error:
            raise CannotEmulate(f"Ray's actors did not start: {error}") from error
        for member, pid in zip(members, pids, strict=True):
            address = data_address(member.number)
            self._record("node_started", node=member.node.name, address=address, pid=pid)
        return members

    def _provide(self, number: int, node: Node) -> Member:
        workspace, folder = self._workspace, self._orders.folder
        workspace.disk(number).mkdir(exist_ok=True)
        folder.log(node.name).touch()
        writable = {
            actors.DISK: workspace.disk(number),
            actors.EVENTS: folder.events,
            actors.LOG: folder.log(node.name),
            str(workspace.ray): workspace.ray,
        }
        pid = self._containers.start(number, node.name, writable)
        cgroups = Cgroups(pid)
        cgroups.create_slots(node.slots)
        cgroups.limit(node.speed * self._experiment.cpu_scale, node.cores)
        self._network.attach(number, node, pid)
        self._meter.add(number, node.name, cgroups)
        return Member(number, node, pid, cgroups)

    def _start_actor(self, member: Member) -> Any:
        place = member.container_pid, control_address(member.number), member.cgroups
        if member.node.client:
            role = member.node, self._authenticators[member.node.name]
            member.actor = start_actor(actors.ClientActor, *place, self._brief, *role)
        else:
            accounts = {key: name for name, key in self._authenticators.items()}
            agenda = self._orders.agenda
            member.actor = start_actor(actors.ServerActor, *place, self._brief, agenda, accounts)
        return member.actor.start.remote(data_address(member.number))

    def _supervise(self, server: Member, clients: list[Member]) -> None:
        """Return when the server does. A volunteer may die; that is BOINC's business."""
        running = {member.actor.run.remote(): member for member in [server, *clients]}
        timeout = self._experiment.timeout
        last_moment = timeout and self._now() + timeout + _GRACE_SECONDS
        while True:
            ended, _ = ray.wait(
                list(running), timeout=last_moment and max(0, last_moment - self._now())
            )
            if not ended:
                self._record("run_stopped", cause="The server did not answer at the timeout.")
                return
            member = running.pop(ended[0])
            try:
                ray.get(ended[0])
                return
            except RayActorError:
                self._record("node_lost", node=member.node.name)
            if member is server or len(running) == 1:
                lost = "The server" if member is server else "Every volunteer"
                self._record("run_stopped", cause=f"{lost} died.")
                return

    def _now(self) -> float:
        return time.monotonic() - self._orders.origin
