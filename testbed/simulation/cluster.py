"""The twin's cluster: simulated nodes, each of which runs a coroutine as its program."""

import asyncio
from collections.abc import Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from testbed.cluster import Condition, Cut
from testbed.events import Record
from testbed.experiment import Experiment
from testbed.results.folder import RunFolder
from testbed.simulation.nodes import SimulatedNodes


class Programs(Protocol):
    """What an application has its nodes run."""

    def program_of(self, node: str) -> Coroutine[Any, Any, None]:
        """Asked for at the start, and each time that the node returns."""

    def killed(self, node: str) -> None: ...

    def wiped(self, node: str) -> None: ...


class SimulatedCluster:
    def __init__(
        self,
        experiment: Experiment,
        nodes: SimulatedNodes,
        disk: Path,
        folder: RunFolder,
        record: Record,
    ) -> None:
        self.experiment, self.nodes, self.record = experiment, nodes, record
        self.disk, self.folder = disk, folder  # all nodes share one disk
        self.program_ended = asyncio.Future[None]()  # with its error, if it raised one
        self._running: dict[str, asyncio.Task[None]] = {}
        endings = ExitStack()
        self.at_exit, self.close = endings.callback, endings.close  # however the run ends

    def launch(self, programs: Programs) -> None:
        self._programs = programs
        for node in self.experiment.topology.everyone:
            self._start(node.name)

    async def stop(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    def is_running(self, node: str) -> bool:
        return self.nodes.named[node].alive and not self.nodes.named[node].paused

    async def change(self, before: Condition, after: Condition) -> None:
        name = after.node.name
        if before.alive and not after.alive:
            self._running.pop(name).cancel()
            self._programs.killed(name)
        self.nodes.change(after)
        if after.alive and not before.alive:
            self._start(name)

    async def partition(self, cuts: list[Cut]) -> None:
        self.nodes.partition(cuts)

    def wipe(self, node: str) -> None:
        self._programs.wiped(node)

    def _start(self, name: str) -> None:
        self._running[name] = asyncio.create_task(self._programs.program_of(name))
        self._running[name].add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or self.program_ended.done():
            return
        if error := task.exception():
            self.program_ended.set_exception(error)
        else:
            self.program_ended.set_result(None)
