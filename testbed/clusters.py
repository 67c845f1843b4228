"""A cluster: nodes, with links and CPU limits, that can be changed while they run.

A run has three parts. The cluster knows nothing of what its nodes run. The application
(`application.py`) gives each node a program, and knows when the work is done. The fault injector
(`faults/injector.py`) changes the cluster, and tells the application nothing. There is a cluster on
containers and one in the twin, and each starts a node's program again when the node returns.
"""

from collections.abc import Callable, Set
from random import Random
from typing import NamedTuple, Protocol

from testbed.events import Record
from testbed.experiment.topology import Node


class Behaviour(NamedTuple):
    """How faults have told a node's program to misbehave."""

    lie: str | None = None  # what it adds to its outputs; colluders add the same
    garbles: bool = False  # it serves wrong bytes to peers
    lie_probability: float = 1.0

    def lie_about(self, unit: str, random: Callable[..., Random]) -> str | None:
        """`random` gives the experiment's stream for a purpose."""
        lies = self.lie and random("lie", self.lie, unit).random() < self.lie_probability
        return self.lie if lies else None


class Condition(NamedTuple):
    node: Node  # with its present links and speed
    alive: bool = True
    paused: bool = False
    behaviour: Behaviour = Behaviour()


class Cut(NamedTuple):
    """No packet gets from these senders to these receivers."""

    senders: frozenset[str]
    receivers: frozenset[str]


class Cluster(Protocol):
    @property
    def record(self) -> Record: ...

    @property
    def lost(self) -> Set[str]:
        """The nodes that died, and not by a fault. They stay dead."""

    def is_running(self, node: str) -> bool:
        """Whether it is alive and not paused."""

    async def change(self, before: Condition, after: Condition) -> None: ...

    async def partition(self, cuts: list[Cut]) -> None:
        """Make these the only cuts."""

    def wipe(self, node: str) -> None:
        """Empty a dead node's disk."""
