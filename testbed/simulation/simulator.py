"""Runs an experiment in virtual time, writing the same record as emulation does."""

import asyncio
import gc
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from testbed.boinc.disk import Disk
from testbed.boinc.store import Store
from testbed.events import EventLog
from testbed.experiment import Experiment
from testbed.faults.nemesis import Nemesis
from testbed.results.folder import RunFolder
from testbed.results.samples import SampleLog
from testbed.results.tally import Tally
from testbed.simulation.clock import Stalled, VirtualLoop
from testbed.simulation.cluster import SimulatedCluster
from testbed.simulation.machines import Machines
from testbed.simulation.tasks import Tasks
from testbed.simulation.worlds import Twin
from testbed.staging import Staged
from testbed.staging.costs import cost_of

_WATCH_SECONDS = 0.2


class Simulation:
    mode = "simulated"

    def __init__(self, experiment: Experiment, server_disk: Path) -> None:
        self.server_disk = server_disk
        self._experiment = experiment
        self._recording = True
        self._next_watch = 0.0

    def run(self, staged: Staged, folder: RunFolder, watch: Callable[[Tally], None]) -> Tally:
        self._tally, self._watch = Tally(), watch
        with ExitStack() as stack:
            loop = stack.enter_context(closing(VirtualLoop(self._tick)))
            self._log = stack.enter_context(closing(EventLog(folder.events, loop.time, True)))
            samples = stack.enter_context(closing(SampleLog(folder.samples)))
            # Searching a large run's millions of objects for cycles is slow, so do it seldom.
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(100_000)
            store = stack.enter_context(closing(Store(self.server_disk / "server.sqlite")))
            # A notebook has a loop running, and asyncio allows a thread only one.
            stack.callback(asyncio._set_running_loop, asyncio._get_running_loop())
            asyncio._set_running_loop(None)
            stack.callback(self._stop_tasks, loop)
            loop.run_until_complete(self._build(staged, folder, samples, store))
            try:
                loop.run_until_complete(self._work())
            except Stalled:
                self._twin.server.give_up("Nothing more can happen.")
            finally:
                self._twin.machines.sample_all()
        return self._tally

    async def _build(
        self, staged: Staged, folder: RunFolder, samples: SampleLog, store: Store
    ) -> None:
        experiment, disk = self._experiment, Disk(self.server_disk)
        machines = Machines(experiment, samples)
        costs = {number: cost_of(job.settings)[0] for number, job in staged.real.items()}
        tasks = Tasks(machines, experiment.cpu_scale, costs, disk, folder)
        self._twin = Twin(machines, tasks, disk, self._record)
        self._cluster = SimulatedCluster(experiment, staged.agenda, store, self._twin)
        self._nemesis = Nemesis(experiment, self._cluster)
        machines.sample_all()

    async def _work(self) -> None:
        await self._nemesis.run()
        await self._cluster.shut_down()

    def _record(self, event: str, **fields: object) -> None:
        if self._recording:
            self._tally.add(entry := self._log.record(event, **fields))
            self._nemesis.observe(entry)

    def _tick(self) -> None:
        if time.monotonic() >= self._next_watch:
            self._next_watch = time.monotonic() + _WATCH_SECONDS
            self._watch(self._tally)

    def _stop_tasks(self, loop: VirtualLoop) -> None:
        """After an interrupt or a stall, tasks are left midway. Their unwinding is no event."""
        self._recording = False
        for task in (tasks := asyncio.all_tasks(loop)):
            task.cancel()
        if tasks:
            loop.set_exception_handler(lambda *_: None)
            with suppress(Stalled):  # an interrupt can strike a task's waking, which is then lost
                loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))


@contextmanager
def simulation(experiment: Experiment) -> Iterator[Simulation]:
    with TemporaryDirectory(prefix="testbed-", ignore_cleanup_errors=True) as folder:
        yield Simulation(experiment, Path(folder))
