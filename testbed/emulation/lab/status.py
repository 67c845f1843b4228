"""What a live cluster says of itself. A command can import this without loading the emulator."""

from collections.abc import Mapping
from typing import NamedTuple


class NodeStatus(NamedTuple):
    name: str
    address: str
    state: str
    services: Mapping[str, str]  # their states, by name


class ClusterStatus(NamedTuple):
    name: str
    folder: str
    has_workload: bool
    nodes: list[NodeStatus]
    faults: Mapping[int, Mapping[str, object]]  # those in force, by number
