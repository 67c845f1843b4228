"""BOINC-MR on the twin's cluster."""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from typing import Any

from testbed.boinc.application import BoincApplication
from testbed.boinc.client.client import Client
from testbed.boinc.disk import Disk
from testbed.boinc.plans import JobPlan
from testbed.boinc.server.server import Server
from testbed.boinc.server.store import ForgetfulStore, Store
from testbed.experiment.topology import SERVER
from testbed.simulation.clock import owned_by
from testbed.simulation.cluster import SimulatedCluster
from testbed.simulation.tasks import Tasks
from testbed.simulation.worlds import (
    NodeDisk,
    SimulatedClientWorld,
    SimulatedServerWorld,
    SimulatedWorld,
    Twin,
)
from testbed.workload import Staged
from testbed.workload.costs import cost_of

_RETRY_SECONDS = 0.1
_ADDRESS = "simulated"


class SimulatedBoinc(BoincApplication):
    def __init__(self, staged: Staged, cluster: SimulatedCluster) -> None:
        super().__init__(cluster)
        self._cluster, self._config = cluster, staged.config
        disk, may_restart = Disk(cluster.disk), bool(cluster.experiment.faults)
        self._store = Store(cluster.disk / "server.sqlite") if may_restart else ForgetfulStore()
        cluster.at_exit(self._store.close)
        costs = {number: cost_of(job.settings)[0] for number, job in staged.real.items()}
        tasks = Tasks(cluster.nodes, cluster.experiment.cpu_scale, costs, disk, cluster.folder)
        cluster.at_exit(tasks.close)
        self._twin = Twin(cluster.experiment, cluster.nodes, tasks, disk, cluster.record)
        self._disks: defaultdict[str, NodeDisk] = defaultdict(NodeDisk)
        self._worlds: dict[str, SimulatedWorld] = {}
        self._submitting = asyncio.Event()

    async def start(self) -> None:
        self._cluster.launch(self)
        await self._twin.server.joined()

    async def run(self) -> None:
        self._submitting.set()
        await self._cluster.program_ended  # only the server's does

    async def submit(self, plan: JobPlan) -> None:
        while not self._is_running(SERVER):
            await asyncio.sleep(_RETRY_SECONDS)
        owned_by(SERVER).run(self._twin.server.submit, plan)

    async def stop(self) -> None:
        self._twin.server.close()
        await self._cluster.stop()

    def waits(self) -> str:
        return self._twin.server.waits()

    def program_of(self, node: str) -> Coroutine[Any, Any, None]:
        experiment, twin = self._cluster.experiment, self._twin
        if node == SERVER:
            self._worlds[node] = world = SimulatedServerWorld(twin, node)
            twin.server = Server(experiment, self._config, self._store, world)
            return self._serve(twin.server)
        self._worlds[node] = own = SimulatedClientWorld(twin, node, self._disks[node])
        return Client(experiment, twin.nodes.named[node].built, _ADDRESS, own).run()

    def killed(self, node: str) -> None:
        self._worlds[node].record = lambda event: None  # its program has yet to unwind
        if node == SERVER:
            self._twin.server.close()

    def wiped(self, node: str) -> None:
        self._disks.pop(node, None)

    def reach_changed(self, nodes: Iterable[str]) -> None:
        for world in map(self._worlds.get, nodes):
            if isinstance(world, SimulatedClientWorld):
                world.watch_held_request()

    async def _serve(self, server: Server) -> None:
        await self._submitting.wait()
        await server.run()

    async def _ask_why_stuck(self, gone: set[str]) -> str | None:
        return self._twin.server.why_stuck(gone)
