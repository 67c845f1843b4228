"""How long there was no CPU to spare for what has no limit: servers, clients and packets."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from testbed.emulation.dilation import LEAST_SPARE_CORES, idle_seconds, usable_cores

_FULL_MACHINE = 0.9
_FULL_PROCESS = 0.75  # one that is the bottleneck still waits for its threads and the kernel


class _Reading(NamedTuple):
    time: float
    idle: float
    own: float
    agents: Mapping[int, float]


class Saturation:
    """Its seconds are the wall clock's."""

    def __init__(self) -> None:
        self.seconds = self.saturated_seconds = 0.0
        self._offered = 0.0  # CPU-seconds that the run had or could have had, while saturated
        self._last: _Reading | None = None

    @property
    def spare_cores(self) -> float:
        """What other programs left to the run while it was saturated."""
        return self._offered / self.saturated_seconds if self.saturated_seconds else usable_cores()

    def update(self, tasks: float, agents: Mapping[int, float]) -> None:
        """`tasks` is the CPU time of all tasks, and `agents` has each node's outside its tasks."""
        own = tasks + sum(agents.values()) + time.process_time()
        last, self._last = self._last, _Reading(time.monotonic(), idle_seconds(), own, agents)
        if last is None:
            return
        span, idle, own = self._last.time - last.time, self._last.idle - last.idle, own - last.own
        busiest = max(used - last.agents.get(node, used) for node, used in agents.items())
        # A run that asks for little gets it at once, however full the machine is.
        is_full = idle < (1 - _FULL_MACHINE) * usable_cores() * span
        self.seconds += span
        if (is_full and own > LEAST_SPARE_CORES * span) or busiest > _FULL_PROCESS * span:
            self.saturated_seconds += span
            self._offered += own + idle
