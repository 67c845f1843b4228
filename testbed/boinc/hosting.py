"""The map outputs that a mapper offers to reducers."""

import asyncio

from testbed.boinc.messages import File
from testbed.boinc.world import ClientWorld


class Hosting:
    """The port is open only while some job's outputs are on offer."""

    def __init__(
        self, node: str, timeout: float, world: ClientWorld, group: asyncio.TaskGroup
    ) -> None:
        self.jobs: dict[int, dict[str, File]] = {}  # each job's outputs, by hash
        self._node = node
        self._timeout = timeout
        self._world = world
        self._group = group
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._closed: set[int] = set()
        self._serving: asyncio.Task[None] | None = None

    def offer(self, job: int, files: tuple[File, ...]) -> None:
        if job in self._closed:
            return
        if job not in self.jobs:
            self.jobs[job] = {}
            later = asyncio.get_running_loop().call_later
            self._timers[job] = later(self._timeout, self.stop, job, "timeout")
        self.jobs[job].update({file.md5: file for file in files})
        self._serving = self._serving or self._group.create_task(self._world.serve(self.find))

    def find(self, job: int, md5: str) -> File | None:
        return self.jobs[job].get(md5) if job in self.jobs else None

    def stop(self, job: int, reason: str) -> None:
        if (files := self.jobs.pop(job, None)) is None:
            return
        self._closed.add(job)
        self._timers.pop(job).cancel()
        self._world.discard(files.values())
        self._world.record("hosting_stopped", node=self._node, job=job, reason=reason)
        if self._serving and not self.jobs:
            self._serving.cancel()
            self._serving = None
