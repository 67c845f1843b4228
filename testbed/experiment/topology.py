"""The `topology` section, and the nodes and directed links that it resolves to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from testbed.experiment.base import AnyCase, Name, Number, Problem, Section, Whole
from testbed.experiment.units import DURATION, RATE, SHARE, Duration, Rate, Share, Size, within

SERVER = "server"
RESERVED_NAMES = (SERVER, "trigger")
SERVER_CORES = 4  # only set-up and clean-up tasks use them
MAX_NODES = 20_000
FRAME_BYTES = 1514  # a full packet, with its Ethernet, IP and TCP headers

LinkRate = Annotated[Rate, within(RATE, "8kbit/s", "1Tbit/s")]
UNLIMITED_RATE = "100Gbit/s"  # what a limit is lifted to: more than the machine can send
Loss = Annotated[Share, within(SHARE, "0%", "50%")]
Delay = Annotated[Duration, within(DURATION, "0s", "2s")]


@dataclass(frozen=True)
class Link:
    """One direction of a cable. `rate` is in bit/s, headers included; None is unlimited."""

    rate: float | None
    delay: float
    jitter: float
    loss: float


@dataclass(frozen=True)
class Node:
    name: str
    up: Link
    down: Link
    cores: int = 1
    slots: int = 1
    speed: float = 1.0
    memory: int | None = None
    client: str | None = None  # None on the server

    def fits(self, task_memory: int) -> bool:
        return self.memory is None or task_memory <= self.memory


class Access(Section):
    """How a node is attached to the core."""

    up: LinkRate | None = None
    down: LinkRate | None = None
    delay: Delay = 0.0
    jitter: Delay = 0.0
    loss: Loss = 0.0

    @model_validator(mode="after")
    def _jitter_within_delay(self) -> Self:
        if self.jitter > self.delay:
            raise Problem("jitter cannot exceed the delay. Lower it or raise `delay`.", "jitter")
        return self

    def link(self, rate: float | None) -> Link:
        return Link(rate, self.delay, self.jitter, self.loss)


class NodeGroup(Access):
    name: Name
    count: Annotated[Whole, Field(ge=0, le=MAX_NODES)] | None = None
    cores: Annotated[Whole, Field(ge=1, le=64)] = 1
    slots: Annotated[Whole, Field(ge=1, le=64)] = Field(default_factory=lambda node: node["cores"])
    speed: Annotated[Number, Field(gt=0)] = 1.0
    memory: Size | None = None
    client: Annotated[Literal["boinc-mr", "boinc", "stock"], AnyCase] = "boinc-mr"

    def names(self) -> list[str]:
        if self.count is None:
            return [self.name]
        return [f"{self.name}-{number}" for number in range(1, self.count + 1)]

    def members(self) -> list[Node]:
        hardware = self.cores, self.slots, self.speed, self.memory, self.client
        return [
            Node(name, self.link(self.up), self.link(self.down), *hardware) for name in self.names()
        ]


class Topology(Section):
    server: Access = Access()
    nodes: tuple[NodeGroup, ...]

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        taken = set(RESERVED_NAMES)
        for position, group in enumerate(self.nodes):
            for name in group.names():
                if name in taken:
                    cause = "is reserved" if name in RESERVED_NAMES else "names two nodes"
                    raise Problem(f"'{name}' {cause}. Choose another.", "nodes", position, "name")
                taken.add(name)
            if len(taken) - len(RESERVED_NAMES) > MAX_NODES:
                raise Problem(f"more than {MAX_NODES:,} nodes. Use fewer.", "nodes", position)
        if len(taken) == len(RESERVED_NAMES):
            raise Problem("there are no nodes. Add some, like {name: home, count: 4}.", "nodes")
        return self

    @cached_property
    def clients(self) -> tuple[Node, ...]:
        return tuple(node for group in self.nodes for node in group.members())

    @cached_property
    def everyone(self) -> tuple[Node, ...]:
        """The server, then the clients."""
        server, hardware = self.server, (SERVER_CORES, SERVER_CORES)
        return Node(
            SERVER, server.link(server.up), server.link(server.down), *hardware
        ), *self.clients

    def named(self, name: str) -> list[str]:
        """The nodes that a name stands for: one node, a group's, or none."""
        if any(node.name == name for node in self.everyone):
            return [name]
        return [each for group in self.nodes if group.name == name for each in group.names()]

    def queue_bytes(self, link: Link) -> int:
        """The buffer before a link: the usual one round trip of data, and at least 32 packets."""
        round_trip = 2 * (link.delay + self._longest_delay)
        return max(32 * FRAME_BYTES, round((link.rate or 0) / 8 * max(round_trip, 0.01)))

    @cached_property
    def _longest_delay(self) -> float:
        return max(group.delay for group in (self.server, *self.nodes))
