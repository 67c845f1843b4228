"""Simulated machines: their cores, their links, and the counters that the meter reads.

A fault interrupts whatever uses the machines that it touches. Each use then looks again: it goes
on with what is left, waits for the way to open, or fails.
"""

import asyncio
from functools import cache
from math import inf, prod
from typing import NamedTuple

from testbed.boinc.world import CONNECT_SECONDS, Unreachable
from testbed.experiment import Experiment
from testbed.experiment.links import FRAME_BYTES, Link
from testbed.experiment.topology import Node
from testbed.faults.conditions import Condition, Cut
from testbed.results.samples import SAMPLE_SECONDS, Sample, SampleLog
from testbed.simulation import tcp
from testbed.simulation.sharing import Resource, Sharing

# A client and a server spend this on an HTTP request, whatever its size.
REQUEST_SECONDS = 0.002
HTTP_HEADER_BYTES = 200
# Transfers add a sample at most once in this share of the time so far, and ten times a second.
SERVER_STEP, CLIENT_STEP = 0.01, 0.1


class Machine:
    def __init__(self, node: Node, cpu_scale: float) -> None:
        self.built = node
        self.node, self.alive, self.paused, self.conduct = Condition(node)
        self.deaths = 0
        self.cores = Resource(node.cores * node.speed * cpu_scale)
        self.up, self.down = Resource(_capacity(node.up)), Resource(_capacity(node.down))
        self.sampled = self.next_sample = -inf
        self.step = CLIENT_STEP if node.client else SERVER_STEP


def _capacity(link: Link) -> float:
    return link.rate / 8 if link.rate else inf


class Way(NamedTuple):
    """The trunks from one router to another."""

    trunks: tuple[Resource, ...]
    delay: float
    arriving: float  # the share of packets that are not lost


class Machines:
    def __init__(self, experiment: Experiment, samples: SampleLog) -> None:
        self._scale = experiment.cpu_scale
        self.named = {n.name: Machine(n, self._scale) for n in experiment.topology.everyone}
        self._topology = topology = experiment.topology
        self._trunks = {hop: Resource(_capacity(link)) for hop, link in topology.trunks.items()}
        self._way = cache(self._find_way)
        self._samples = samples
        self._sharing = Sharing()
        self._now = asyncio.get_running_loop().time
        self._cuts: list[Cut] = []
        self._changed = asyncio.Event()

    def change(self, condition: Condition) -> None:
        machine = self.named[(node := condition.node).name]
        self._interrupt(machine, machine.cores)
        machine.deaths += machine.alive and not condition.alive
        machine.node, machine.alive, machine.paused, machine.conduct = condition
        machine.cores.capacity = node.cores * node.speed * self._scale
        machine.up.capacity, machine.down.capacity = _capacity(node.up), _capacity(node.down)

    def partition(self, cuts: list[Cut]) -> None:
        self._cuts = cuts
        for name in sorted({name for cut in cuts for name in min(cut, key=len)}):
            self._interrupt(self.named[name])
        self._wake_waiters()

    async def burn(self, machine: Machine, cpu_seconds: float, busy: float = 1.0) -> None:
        """Use real CPU time, at up to `busy` of one of the machine's cores as it was built."""
        self.sample(machine)
        try:
            while cpu_seconds:
                while machine.paused:
                    await self._changed.wait()
                self.sample(machine)
                core = Resource(min(machine.node.speed, machine.built.speed * busy) * self._scale)
                cpu_seconds = await self._sharing.use((machine.cores, core), cpu_seconds)
        finally:
            self.sample(machine)

    async def send(
        self,
        source: Machine,
        target: Machine,
        size: int,
        round_trips: float,
        stall: float | None = None,
    ) -> None:
        """Move an HTTP body. `round_trips` are those of its handshake and its requests."""
        way = self._way(source.node.router, target.node.router)
        round_trip = 2 * (source.node.up.delay + way.delay + target.node.down.delay)
        wire: float = tcp.on_the_wire(size + HTTP_HEADER_BYTES)
        waiting = round_trips * round_trip + REQUEST_SECONDS * max(0, round_trips - 1)
        deaths = source.deaths + target.deaths
        if round_trips >= 1 and self._is_cut(source, target):
            await self._await_way(source, target, deaths, CONNECT_SECONDS)
        if small := wire <= FRAME_BYTES:  # one packet is served at once, and takes no share
            waiting += wire / source.up.capacity + wire / target.down.capacity
        await asyncio.sleep(waiting)
        began, left = self._now(), wire
        while left:
            if not self._is_open(source, target, deaths):
                await self._await_way(source, target, deaths, stall)
            if small:
                source.up.finished += wire
                target.down.finished += wire
                return
            self._sample_links(source, target, self._now())
            left = await self._sharing.use(_path(source, way, target, wire), left)
        target.up.finished += (acknowledgements := tcp.acknowledgements(wire))
        source.down.finished += acknowledgements
        self._sample_links(source, target, now := self._now())
        # Charged last, when the rate that the window had to reach is known.
        rate = wire / (now - began) if now > began else inf
        if ramp := tcp.slow_start_seconds(wire, round_trip, rate):
            await asyncio.sleep(ramp)

    def sample_all(self) -> None:
        for machine in self.named.values():
            self.sample(machine, again=True)

    def sample(self, machine: Machine, again: bool = False) -> None:
        if (now := self._now()) > machine.sampled or again:
            machine.sampled, cpu = now, machine.cores.carried(now)
            machine.next_sample = now + max(SAMPLE_SECONDS, machine.step * now)
            links = round(machine.up.carried(now)), round(machine.down.carried(now))
            self._samples.write(Sample(now, machine.node.name, cpu, cpu, *links))

    def _find_way(self, source: str, target: str) -> Way:
        hops = self._topology.hops(source, target)
        links = [self._topology.trunks[hop] for hop in hops]
        delay, arriving = sum(link.delay for link in links), prod(1 - link.loss for link in links)
        return Way(tuple(self._trunks[hop] for hop in hops), delay, arriving)

    def _sample_links(self, source: Machine, target: Machine, now: float) -> None:
        if source.next_sample <= now:
            self.sample(source)
        if target.next_sample <= now:
            self.sample(target)

    def _interrupt(self, machine: Machine, *more: Resource) -> None:
        self.sample(machine)
        for resource in machine.up, machine.down, *more:
            self._sharing.interrupt(resource)
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _is_cut(self, a: Machine, b: Machine) -> bool:
        """In either direction, since TCP needs both."""
        if not self._cuts:
            return False
        ways = (a.node.name, b.node.name), (b.node.name, a.node.name)
        return any(x in cut.senders and y in cut.receivers for cut in self._cuts for x, y in ways)

    def _is_open(self, a: Machine, b: Machine, deaths: int) -> bool:
        """`deaths` is their count when the connection began: it does not survive another."""
        up = a.alive and b.alive and a.deaths + b.deaths == deaths
        return up and not (a.paused or b.paused or self._is_cut(a, b))

    async def _await_way(self, a: Machine, b: Machine, deaths: int, patience: float | None) -> None:
        try:
            async with asyncio.timeout(patience):
                while not self._is_open(a, b, deaths):
                    died = not (a.alive and b.alive) or a.deaths + b.deaths != deaths
                    if died and not self._is_cut(a, b):
                        raise Unreachable("the connection was refused or reset")
                    await self._changed.wait()
        except TimeoutError:
            raise Unreachable("no answer") from None


def _path(source: Machine, way: Way, target: Machine, wire_bytes: float) -> tuple[Resource, ...]:
    out, back, links = source.node.up, target.node.down, (source.up, target.down, *way.trunks)
    if loss := 1 - (1 - out.loss) * way.arriving * (1 - back.loss):
        round_trip = 2 * (out.delay + way.delay + back.delay)
        return *links, Resource(tcp.loss_limit(wire_bytes, round_trip, loss))
    return links
