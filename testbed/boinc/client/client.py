"""The volunteer's client: asks for tasks, and downloads, computes, uploads and reports each.

It has one request open at a time. When a task ends it hangs up and reports.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from testbed.boinc.client.backoff import persistently
from testbed.boinc.client.downloads import Fetch
from testbed.boinc.client.hosting import Hosting
from testbed.boinc.client.sticky import StickyFiles
from testbed.boinc.messages import File, HostInfo, Report, Task, WorkReply, WorkRequest
from testbed.boinc.world import ClientWorld, Refused
from testbed.events import ComputeFinished, ComputeStarted, Uploaded
from testbed.experiment import Experiment
from testbed.experiment.topology import Node

MAX_BACKOFF_DOUBLINGS = 6


class Client:
    def __init__(
        self, experiment: Experiment, node: Node, address: str, world: ClientWorld
    ) -> None:
        self._settings = settings = experiment.boinc
        self._uses_peers = node.client == "boinc-mr" and settings.transfers != "server"
        hardware = node.cores, node.slots, node.speed, node.memory
        self._host = HostInfo(node.name, *hardware, address if self._uses_peers else None)
        self._world = world
        self._random = experiment.random("client", node.name)
        self._group = asyncio.TaskGroup()
        self._hosting = Hosting(node.name, settings.hosting_timeout, world, self._group)
        self._free_slots = list(range(node.slots))
        self._slots = asyncio.Semaphore(node.slots)
        self._sticky, self._reports = StickyFiles(world), world.saved.reports
        self._held: dict[str, tuple[Task, asyncio.Task[None]]] = {}
        self._started: set[str] = set()
        self._idle: asyncio.Timeout | None = None

    async def run(self) -> None:
        """Work until cancelled."""
        empty_replies = 0
        try:
            async with self._group:
                self._hosting.resume()
                while True:
                    reply = await self._ask()
                    self._obey(reply)
                    empty_replies = 0 if reply.tasks or reply.acknowledged else empty_replies
                    if self._settings.poll != "held" and not self._reports:
                        await self._back_off(self._settings.poll, empty_replies)
                        empty_replies += 1
        finally:
            for job in list(self._hosting.jobs):
                self._hosting.stop(job, "shutdown")

    async def _ask(self) -> WorkReply:
        def call() -> Awaitable[WorkReply]:
            return self._world.call(self._request())

        if self._reports or self._settings.poll != "held":
            return await persistently(call, self._random)
        try:
            async with asyncio.timeout(None) as self._idle:
                return await persistently(call, self._random)
        except TimeoutError:
            return WorkReply()
        finally:
            self._idle = None

    async def _back_off(self, interval: float, empty_replies: int) -> None:
        """As BOINC does: twice as long after each empty reply, and randomly up to half less."""
        longest = interval * 2 ** min(empty_replies, MAX_BACKOFF_DOUBLINGS)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._random.uniform(longest / 2, longest)) as self._idle:
                await asyncio.Future()
        self._idle = None

    def _request(self) -> WorkRequest:
        jobs = {task.job for task, _ in self._held.values()}.union(self._hosting.jobs)
        return WorkRequest(
            self._host,
            wanted=max(0, self._host.slots + self._settings.buffer - len(self._held)),
            holding=tuple(self._held),
            reports=tuple(self._reports.values()),
            jobs=tuple(sorted(jobs)),
            may_wait=self._settings.poll == "held",
        )

    def _obey(self, reply: WorkReply) -> None:
        for name in reply.acknowledged:
            self._reports.pop(name, None)
        if reply.acknowledged:
            self._world.save()
        for task in reply.tasks:
            if task.name not in self._held and task.name not in self._reports:
                self._held[task.name] = task, self._group.create_task(self._work(task))
        for job in reply.ended_jobs:
            self._hosting.stop(job, "job_ended")
        for name, (task, work) in list(self._held.items()):
            if task.job in reply.ended_jobs or (
                name in reply.needless and name not in self._started
            ):
                work.cancel()
                self._finish(Report(name, aborted=True))

    async def _work(self, task: Task) -> None:
        try:
            fetch = Fetch(
                self._host.name,
                task,
                self._settings,
                self._hosting,
                self._sticky,
                self._world,
                self._random,
            )
            await fetch.program()
            missing = await fetch.inputs()
            report = Report(task.name, missing=missing) if missing else await self._compute(task)
            if report.outputs:
                await self._deliver(task, report.outputs)
        except Refused as refusal:
            report = Report(task.name, error=str(refusal))
        finally:
            # A reduce's input may be the very file that this node serves to others.
            inputs = (each.file for each in task.inputs if not each.sticky)
            self._world.discard(f for f in inputs if self._hosting.find(task.job, f.md5) != f)
        self._finish(report)

    async def _compute(self, task: Task) -> Report:
        async with self._slots:
            slot = self._free_slots.pop()
            self._started.add(task.name)
            where = self._host.name, task.stage, task.job, task.unit, task.name, slot
            self._world.record(ComputeStarted(*where))
            began = self._world.now()
            try:
                report = await self._world.compute(task, slot)
                return report._replace(elapsed=self._world.now() - began)
            finally:
                self._free_slots.append(slot)
                self._world.record(ComputeFinished(*where))

    async def _deliver(self, task: Task, outputs: tuple[File, ...]) -> None:
        if task.uploads:
            began, size = round(self._world.now(), 6), sum([file.size for file in outputs])
            await persistently(lambda: self._world.upload(outputs), self._random)
            self._world.record(Uploaded(self._host.name, task.name, size, began))
        if self._uses_peers and task.serves:
            self._hosting.offer(task.job, outputs, only_copy=not task.uploads)
        else:
            self._world.discard(outputs)

    def _finish(self, report: Report) -> None:
        del self._held[report.task]
        self._started.discard(report.task)
        self._reports[report.task] = report
        self._world.save()
        if self._idle and not self._idle.expired():
            self._idle.reschedule(0)
