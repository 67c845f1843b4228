"""The CPU time that a node's tasks wanted, were allowed by its limits, and did not get."""

from contextlib import suppress
from pathlib import Path

from testbed.emulation.cgroups import Cgroups

# The kernel charges quotas and waits by its ticks, so they run this far ahead or behind.
_SLACK_SECONDS = 0.012


class Starvation:
    """A thread is runnable while it runs, is throttled, or waits for a core. A slot with such a
    thread is owed its share of a core for all that time. A task's own pauses do not count."""

    def __init__(self, cgroups: Cgroups) -> None:
        self.lost = 0.0
        self._cgroups = cgroups
        self._used = self._owed = 0.0
        self._runnable: dict[str, float] = {}  # by thread, since it began

    def update(self, used: float) -> None:
        """`used` is the CPU time of the node's tasks so far."""
        before, self._runnable, wanted = self._runnable, {}, []
        for threads in self._cgroups.threads():
            if times := dict(filter(None, map(_runnable_seconds, threads))):
                wanted.append(max(time - before.get(thread, 0) for thread, time in times.items()))
                self._runnable |= times
        core_share, cores = self._cgroups.allowed
        due = core_share * min(sum(wanted), cores * max(wanted, default=0))
        owed = max(-_SLACK_SECONDS, self._owed + due - (used - self._used))
        self._used, self._owed = used, min(owed, _SLACK_SECONDS)
        self.lost += owed - self._owed


def _runnable_seconds(thread: str) -> tuple[str, float] | None:
    with suppress(OSError):  # it has just ended
        running, waiting, _ = Path(f"/proc/{thread}/schedstat").read_bytes().split()
        return thread, (int(running) + int(waiting)) / 1e9
    return None
