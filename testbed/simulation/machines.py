"""Simulated machines: their cores, their links, and the counters that the meter reads."""

import asyncio
from math import inf

from testbed.experiment import Experiment
from testbed.experiment.topology import FRAME_BYTES, Link, Node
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
        self.node = node
        self.core = node.speed * cpu_scale  # real CPU-seconds a second
        self.cores = Resource(self.core * node.cores)
        self.up, self.down = _resource(node.up), _resource(node.down)
        self.sampled = self.next_sample = -inf
        self.step = CLIENT_STEP if node.client else SERVER_STEP


def _resource(link: Link) -> Resource:
    return Resource(link.rate / 8 if link.rate else inf)


class Machines:
    def __init__(self, experiment: Experiment, samples: SampleLog) -> None:
        nodes = experiment.topology.everyone
        self.named = {node.name: Machine(node, experiment.cpu_scale) for node in nodes}
        self._samples = samples
        self._sharing = Sharing()
        self._now = asyncio.get_running_loop().time

    async def burn(self, machine: Machine, cpu_seconds: float, busy: float = 1.0) -> None:
        """Use real CPU time, at up to `busy` of one core."""
        self.sample(machine)
        try:
            await self._sharing.use((machine.cores, Resource(machine.core * busy)), cpu_seconds)
        finally:
            self.sample(machine)

    async def send(self, source: Machine, target: Machine, size: int, round_trips: float) -> None:
        """Move an HTTP body. `round_trips` are those of its handshake and its requests."""
        out, back = source.node.up, target.node.down
        round_trip = 2 * (out.delay + back.delay)
        wire = tcp.on_the_wire(size + HTTP_HEADER_BYTES)
        links: tuple[Resource, ...] = source.up, target.down
        waiting = round_trips * round_trip + REQUEST_SECONDS * max(0, round_trips - 1)
        if wire <= FRAME_BYTES:  # one packet is served at once, and takes no share
            await asyncio.sleep(waiting + wire / source.up.capacity + wire / target.down.capacity)
            source.up.finished += wire
            target.down.finished += wire
            return
        await asyncio.sleep(waiting)
        loss = 1 - (1 - out.loss) * (1 - back.loss)
        if (limit := tcp.loss_limit(wire, round_trip, loss)) < inf:
            links += (Resource(limit),)
        began = self._now()
        self._sample_links(source, target, began)
        await self._sharing.use(links, wire)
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

    def _sample_links(self, source: Machine, target: Machine, now: float) -> None:
        if source.next_sample <= now:
            self.sample(source)
        if target.next_sample <= now:
            self.sample(target)
