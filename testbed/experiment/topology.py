"""The `topology` section, and the nodes and directed links that it resolves to."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from testbed.errors import suggest
from testbed.experiment.base import AnyCase, KeyPath, Name, Number, Problem, Section, Whole
from testbed.experiment.links import CORE, FRAME_BYTES, Access, Link, Trunk
from testbed.experiment.units import Size

if TYPE_CHECKING:
    from testbed.experiment.routing import Routing

SERVER = "server"
RESERVED_NAMES = (SERVER, "trigger")
SERVER_CORES = 4  # only set-up and clean-up tasks use them
MAX_NODES = 20_000
MAX_LINKS = 2_000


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
    router: str = CORE
    nat: bool = False

    @property
    def shares_one_slot(self) -> bool:
        """The stock client starts its own tasks, so they cannot each be given a CPU limit."""
        return self.client == "stock"

    def fits(self, task_memory: int) -> bool:
        return self.memory is None or task_memory <= self.memory


class NodeGroup(Access):
    name: Name
    """Any printable text up to 80 characters, but not `server` or `trigger`."""
    count: Annotated[Whole, Field(ge=0, le=MAX_NODES)] | None = None
    """Makes `name-1` to `name-N`. 0 leaves the group out."""
    cores: Annotated[Whole, Field(ge=1, le=64)] = 1
    """Modelled cores."""
    slots: Annotated[Whole, Field(ge=1, le=64)] = Field(default_factory=lambda node: node["cores"])
    """Tasks that it runs at once, each on at most one core. By default, as many as its cores."""
    speed: Annotated[Number, Field(gt=0)] = 1.0
    """Of each core. Times `cpu_scale`, it must be from 0.001 to 1."""
    memory: Size | None = None
    """What it declares to the server, which sends it no task that needs more."""
    client: Annotated[Literal["boinc-mr", "boinc", "stock"], AnyCase] = "boinc-mr"
    """`boinc` neither serves nor uses peers. `stock` is the real BOINC program."""
    nat: bool = False
    """It accepts no connection. It does not know that, so reducers try it and time out."""

    def names(self) -> list[str]:
        if self.count is None:
            return [self.name]
        return [f"{self.name}-{number}" for number in range(1, self.count + 1)]

    def members(self) -> list[Node]:
        hardware = self.cores, self.slots, self.speed, self.memory, self.client, self.at, self.nat
        return [
            Node(name, self.link(self.up), self.link(self.down), *hardware) for name in self.names()
        ]


@dataclass(frozen=True)
class _ImportWarnings:
    """How a topology was read has no bearing on whether it equals another."""

    warnings: tuple[str, ...] = field(default=(), compare=False)


class Topology(Section):
    server: Access = Access()
    """The server's link."""
    nodes: tuple[NodeGroup, ...]
    """The volunteers: up to 20,000, and 250 on containers."""
    links: Annotated[tuple[Trunk, ...], Field(max_length=MAX_LINKS)] = ()
    """Between routers. With none, the network is a star."""
    _imported: _ImportWarnings = PrivateAttr(_ImportWarnings())

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was left out of another tool's file, or assumed. They are not stored."""
        return self._imported.warnings

    def with_warnings(self, warnings: tuple[str, ...]) -> Self:
        copy = self.model_copy()
        copy._imported = _ImportWarnings(warnings)
        return copy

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

    @model_validator(mode="after")
    def _is_connected(self) -> Self:
        joined: set[frozenset[str]] = set()
        for position, link in enumerate(self.links):
            if (ends := frozenset(link.between)) in joined:
                fix = "Write one, with the sum of their rates."
                raise Problem(f"two links join these routers. {fix}", "links", position)
            joined.add(ends)
        if len(self.routers) == 1:
            return self
        linked = [router for link in self.links for router in link.between]
        places: dict[KeyPath, Access] = {("server",): self.server}
        places |= {("nodes", position): group for position, group in enumerate(self.nodes)}
        for path, access in places.items():
            if access.at not in linked:
                fix = suggest(access.at, dict.fromkeys(linked)) if linked else "Add `links`."
                cause = f"the network is disconnected: no link leads to the router '{access.at}'"
                raise Problem(f"{cause}. {fix}", *path, "at")
        if len(parts := self._routing.parts()) > 1:
            cut_off = min(next(part for part in parts if self.server.at not in part))
            raise Problem(
                f"the network is disconnected, in {len(parts)} parts: no path leads from "
                f"'{self.server.at}' to '{cut_off}'. Add links, or keep one part.",
                "links",
            )
        return self

    @cached_property
    def routers(self) -> tuple[str, ...]:
        attached = (access.at for access in (self.server, *self.nodes))
        return tuple(dict.fromkeys([*attached, *(a for a, _ in self.trunks)]))

    @cached_property
    def trunks(self) -> dict[tuple[str, str], Link]:
        """Each direction of each link between routers."""
        return {
            ends: trunk.link(rate)
            for trunk in self.links
            for ends, rate in (
                (trunk.between, trunk.rate),
                (trunk.between[::-1], trunk.rate_back or trunk.rate),
            )
        }

    def hops(self, source: str, target: str) -> list[tuple[str, str]]:
        """The trunks from one router to another."""
        return self._routing.hops(source, target) if source != target else []

    @cached_property
    def clients(self) -> tuple[Node, ...]:
        return tuple(node for group in self.nodes for node in group.members())

    @cached_property
    def everyone(self) -> tuple[Node, ...]:
        """The server, then the clients."""
        links = self.server.link(self.server.up), self.server.link(self.server.down)
        server = Node(SERVER, *links, SERVER_CORES, SERVER_CORES, router=self.server.at)
        return server, *self.clients

    def named(self, name: str) -> list[str]:
        """The nodes that a name stands for: one node, a group's, or none."""
        if any(node.name == name for node in self.everyone):
            return [name]
        return [each for group in self.nodes if group.name == name for each in group.names()]

    def queue_bytes(self, link: Link) -> int:
        """The buffer before a link: the usual one round trip of data, and at least 32 packets."""
        round_trip = 2 * (link.delay + self._longest_delay)
        return max(32 * FRAME_BYTES, round((link.rate or 0) / 8 * max(round_trip, 0.01)))

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, which is large and partly cannot be pickled."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return super().__getstate__() | {"__dict__": fields}

    @cached_property
    def _longest_delay(self) -> float:
        """From any router to the farthest node."""
        access = {(group.at, group.delay) for group in (self.server, *self.nodes)}
        return max(
            delay + sum(self.trunks[hop].delay for hop in self.hops(router, at))
            for router in self.routers
            for at, delay in access
        )

    @cached_property
    def _routing(self) -> "Routing":
        from testbed.experiment.routing import Routing  # NetworkX is slow to load

        return Routing(self.routers, self.trunks)
