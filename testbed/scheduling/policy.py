"""What a policy sees and what it may do.

The server calls `decide` whenever something changes, and carries out each action as it is
yielded, so the view is up to date when the policy resumes. A policy has no clock and no socket.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol


class Unit(Protocol):
    """A map or a reduce, which is computed as replicas on distinct nodes."""

    @property
    def name(self) -> str: ...
    @property
    def stage(self) -> str: ...
    @property
    def unsent(self) -> int:
        """How many replicas wait for a node."""


class Worker(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def room(self) -> int:
        """How many more tasks it has asked for."""

    def can_take(self, unit: Unit) -> bool:
        """Whether it has room, has the memory, and never had a replica of this unit."""


class View(Protocol):
    def pending(self) -> Iterator[Unit]:
        """Units with unsent replicas, oldest first."""

    def waiting(self) -> Iterator[Worker]:
        """Nodes that are asking for work: most room first, with ties broken by the seed."""


class Assign(NamedTuple):
    unit: Unit
    node: Worker


Action = Assign


class Policy(Protocol):
    def decide(self, view: View) -> Iterable[Action]: ...
