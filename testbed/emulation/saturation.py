"""How long there was no CPU to spare for what has no limit: servers, clients and packets."""

from collections.abc import Mapping

import psutil

_FULL_MACHINE = 0.9
_FULL_PROCESS = 0.75  # one that is the bottleneck still waits for its threads and the kernel


class Saturation:
    def __init__(self) -> None:
        self.seconds = self.saturated_seconds = 0.0
        self._last: tuple[float, float, Mapping[int, float]] | None = None

    def update(self, now: float, agents: Mapping[int, float]) -> None:
        """`agents` has each node's CPU time outside its tasks. That can use only one core."""
        times = psutil.cpu_times()
        idle = (times.idle + times.iowait) / (psutil.cpu_count() or 1)
        if self._last and (span := now - self._last[0]) > 0:
            _, idle_before, before = self._last
            busiest = max(used - before.get(node, used) for node, used in agents.items())
            busy = span - (idle - idle_before)
            self.seconds += span
            if busy > _FULL_MACHINE * span or busiest > _FULL_PROCESS * span:
                self.saturated_seconds += span
        self._last = now, idle, agents
