"""Runs an experiment on a cluster, firing its faults. The name is Jepsen's."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from math import gamma
from typing import Protocol

from testbed.events import Event, Record
from testbed.experiment import Experiment
from testbed.experiment.faults import TRIGGER, Churn, Fault, Kill, Partition, Pause, When
from testbed.experiment.topology import SERVER
from testbed.faults.conditions import Condition, Cut, condition, cuts


class Cluster(Protocol):
    """The server and the nodes, in either world."""

    @property
    def record(self) -> Record: ...

    async def joined(self) -> None:
        """Return when every node has asked for work."""

    async def work(self) -> None:
        """Have the server submit its jobs, and return when they have ended."""

    async def change(self, before: Condition, after: Condition) -> None: ...

    async def partition(self, cuts: list[Cut]) -> None:
        """Make these the only cuts."""

    def wipe(self, node: str) -> None: ...

    async def hopeless(self, gone: set[str]) -> str | None:
        """Why some job can never finish without these nodes, if that is so."""


class Nemesis:
    def __init__(self, experiment: Experiment, cluster: Cluster) -> None:
        self._experiment = experiment
        self._cluster = cluster
        self._nodes = {node.name: node for node in experiment.topology.everyone}
        self._in_force: defaultdict[str, list[Fault]] = defaultdict(list)
        self._applied = {name: Condition(node) for name, node in self._nodes.items()}
        self._changing: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._cuts: dict[int, list[Cut]] = {}
        self._gone: set[str] = set()  # for good
        self._someone_is_gone = asyncio.Event()
        self._awaited: defaultdict[str, list[_Trigger]] = defaultdict(list)  # by event

    def observe(self, event: Event) -> None:
        if event["event"] == "node_lost":  # by no fault of ours
            self._lose({event["node"]})
        for trigger in self._awaited.get(event["event"], ()):
            trigger.offer(event)

    async def run(self) -> None:
        await self._cluster.joined()
        async with asyncio.TaskGroup() as group:
            tasks, from_the_start = [], []
            for number, fault in enumerate(self._experiment.faults):
                trigger, in_place = self._trigger(fault), asyncio.Event()
                tasks.append(group.create_task(self._play(number, fault, trigger, in_place)))
                from_the_start += [] if trigger else [in_place]
            for in_place in from_the_start:
                await in_place.wait()
            endings = group.create_task(self._cluster.work()), group.create_task(self._despair())
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            for task in (*tasks, *endings):
                task.cancel()

    def _trigger(self, fault: Fault) -> "_Trigger | None":
        if not fault.when and fault.at is None:
            return None
        when = fault.when or When(event="job_submitted")
        nodes = self._experiment.topology.named(when.node) if when.node else None
        self._awaited[when.event].append(trigger := _Trigger(when, nodes))
        return trigger

    async def _play(
        self, number: int, fault: Fault, trigger: "_Trigger | None", in_place: asyncio.Event
    ) -> None:
        culprit = (await trigger.fired).get("node", SERVER) if trigger else SERVER
        if fault.at:
            await asyncio.sleep(fault.at)

        def members(name: str) -> list[str]:
            return [culprit] if name == TRIGGER else self._experiment.topology.named(name)

        nodes = [node for _, name in fault.targets() for node in members(name)]
        self._cluster.record("fault_fired", fault=number, kind=fault.kind, nodes=nodes)
        if isinstance(fault, Churn):
            in_place.set()
            await asyncio.gather(*(self._churn(number, fault, node) for node in nodes))
        elif isinstance(fault, Partition):
            sides = [frozenset(n for name in g for n in members(name)) for g in fault.groups or ()]
            sides = sides or [frozenset(nodes), frozenset(self._nodes).difference(nodes)]
            await self._cut(number, new := cuts(sides, fault.one_way))
            await self._hold(fault, in_place, _cut_from_server(new))
            await self._cut(number, [])
        else:
            await asyncio.gather(*(self._begin(fault, node) for node in nodes))
            await self._hold(fault, in_place, set(nodes if isinstance(fault, Kill | Pause) else ()))
            await asyncio.gather(*(self._end(fault, node) for node in nodes))
        self._cluster.record("fault_ended", fault=number, kind=fault.kind, nodes=nodes)

    async def _hold(self, fault: Fault, in_place: asyncio.Event, out_of_reach: set[str]) -> None:
        in_place.set()
        if fault.lasts:
            await asyncio.sleep(fault.lasts)
            return
        self._lose(out_of_reach)
        await asyncio.Future()

    def _lose(self, nodes: set[str]) -> None:
        if nodes:
            self._gone |= nodes
            self._someone_is_gone.set()

    async def _churn(self, number: int, fault: Churn, node: str) -> None:
        random, shape = self._experiment.random("fault", number, node), fault.shape or 1.0
        now = asyncio.get_running_loop().time
        # Times are drawn ahead of the clock, so that one seed gives every policy the same outages.
        moment, stop = now(), now() + (fault.lasts or float("inf"))
        while True:
            for mean, switch in (fault.uptime, self._begin), (fault.downtime, self._end):
                moment += random.weibullvariate(mean / gamma(1 + 1 / shape), shape)
                await asyncio.sleep(min(moment, stop) - now())
                if moment >= stop:
                    await self._end(fault, node)
                    return
                await switch(fault, node)

    async def _begin(self, fault: Fault, node: str) -> None:
        self._in_force[node].append(fault)
        await self._apply(node, wipe=isinstance(fault, Kill | Churn) and fault.disk == "lost")

    async def _end(self, fault: Fault, node: str) -> None:
        with suppress(ValueError):  # churn may end while the node is up
            self._in_force[node].remove(fault)
        await self._apply(node, wipe=False)

    async def _apply(self, node: str, wipe: bool) -> None:
        async with self._changing[node]:
            before, after = self._applied[node], condition(self._nodes[node], self._in_force[node])
            if before != after:
                await self._cluster.change(before, after)
                self._applied[node] = after
            if before.alive != after.alive:
                self._cluster.record("node_restarted" if after.alive else "node_killed", node=node)
            if wipe and node != SERVER:  # as `trigger` it can be named
                self._cluster.wipe(node)

    async def _cut(self, number: int, new: list[Cut]) -> None:
        self._cuts[number] = new
        async with self._changing[None]:
            await self._cluster.partition([cut for each in self._cuts.values() for cut in each])

    async def _despair(self) -> None:
        """End the run once the faults have made it hopeless. The scheduler is never told."""
        await self._someone_is_gone.wait()
        pause, cause = 0.5, None
        while not cause:
            await asyncio.sleep(pause := pause * 1.05)
            server = self._applied[SERVER]
            if SERVER in self._gone:
                cause = "the server is stopped for good. Give its fault a `for`."
            elif server.alive and not server.paused:
                cause = await self._cluster.hopeless(self._gone)
        self._cluster.record("run_stopped", cause=f"The run cannot finish: {cause}")


class _Trigger:
    def __init__(self, when: When, nodes: list[str] | None) -> None:
        self.fired = asyncio.Future[Event]()
        self._nodes, self._left = nodes, when.nth
        self._units = when.unit and (when.unit, f"job0-{when.unit}")

    def offer(self, event: Event) -> None:
        if self._nodes is not None and event.get("node") not in self._nodes:
            return
        if self._units and event.get("unit") not in self._units:
            return
        self._left -= 1
        if not self._left and not self.fired.done():
            self.fired.set_result(event)


def _cut_from_server(new: list[Cut]) -> set[str]:
    """TCP needs both ways, so one is enough."""
    sides = [pair for cut in new for pair in (cut, cut[::-1])]
    return {node for near, far in sides if SERVER in near for node in far}
