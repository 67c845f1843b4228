"""One experiment from start to summary: stage it, run it in either world, then judge the record."""

import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from testbed.boinc.disk import Disk
from testbed.emulation.machine import require_emulation, require_memory
from testbed.errors import CannotEmulate
from testbed.events import EventLog, read_events
from testbed.experiment import Experiment
from testbed.metrics.exporter import exporting
from testbed.metrics.watching import Watch
from testbed.results.folder import RunFolder, require_unused
from testbed.results.judging import judge
from testbed.results.summary import Summary
from testbed.results.tally import Tally
from testbed.simulation.forecast import forecast
from testbed.simulation.simulator import Simulation, simulation
from testbed.staging import Staged, stage
from testbed.staging.advice import advice
from testbed.staging.needs import memory_needed
from testbed.staging.trial import start_seconds, try_jobs
from testbed.words import duration

if TYPE_CHECKING:
    from testbed.emulation.launcher import Emulation


class Observer:
    """Hears how a run is going. This one ignores it."""

    def note(self, text: str) -> None: ...
    def progress(self, tally: Tally) -> None: ...


def run(
    experiment: Experiment,
    *,
    simulate: bool = False,
    out: Path | None = None,
    metrics_port: int | None = None,
    observer: Observer | None = None,
    origin: float | None = None,
) -> tuple[RunFolder, Summary]:
    """`origin` is the monotonic time from which an emulated run's clock counts."""
    observer, origin = observer or Observer(), origin or time.monotonic()
    if out:
        require_unused(out)
    with ExitStack() as stack:
        world = stack.enter_context(_world(experiment, simulate, origin))
        staged = stage(experiment, world.server_disk, emulated=not simulate)
        dilation = 1.0
        if not isinstance(world, Simulation):
            require_memory(memory_needed(experiment, staged))
            dilation = _set_pace(world, experiment, staged, origin, observer)
        exporter = stack.enter_context(exporting(metrics_port if simulate else metrics_port or 0))
        folder = RunFolder.create(experiment, out)
        stack.callback(folder.hand_to_user)
        exporter.follow(Watch(experiment, folder, world.mode, len(staged.plans), dilation))
        if exporter.url:
            observer.note(f"Metrics are at {exporter.url}")
        for warning in advice(experiment, staged, simulate):
            observer.note(f"Warning: {warning}")
        stop: BaseException | None = None
        try:
            tally = world.run(staged, folder, observer.progress)
        except (KeyboardInterrupt, CannotEmulate) as error:
            stop, tally = error, _stopped(folder, str(error) or "Interrupted.")
        interrupted = isinstance(stop, KeyboardInterrupt)
        summary = judge(
            experiment,
            staged,
            folder,
            world.server_disk,
            tally,
            world.mode,
            interrupted,
            dilation,
            None if simulate else origin,
        )
        exporter.status = summary["status"]
    if isinstance(stop, CannotEmulate):
        stop.folder = folder.path
        raise stop
    return folder, summary


def _world(
    experiment: Experiment, simulate: bool, origin: float
) -> "AbstractContextManager[Simulation | Emulation]":
    if simulate:
        return simulation(experiment)
    require_emulation(experiment)
    from testbed.emulation.launcher import emulation  # only now: it needs Linux and Docker

    return emulation(experiment, origin)


def _set_pace(
    world: "Emulation", experiment: Experiment, staged: Staged, origin: float, observer: Observer
) -> float:
    """Fit the run to what this machine can give now, say so, and give the dilation."""
    from testbed.emulation import dilation

    start, trials = start_seconds(), try_jobs(staged, Disk(world.server_disk))
    expected = forecast(experiment, staged, trials)
    needs = dilation.needs_of(experiment, staged, expected, trials, start)
    world.pace = pace = dilation.choose_pace(experiment, needs, dilation.spare_cores())
    text = f"The dilation is {pace.dilation:g}, and "
    if left := dilation.wall_seconds(experiment, expected, pace, start):
        text += f"the run should take about {duration(time.monotonic() - origin + left)} in all."
    else:
        text += "the twin cannot tell how long the run will take."
    if staged.real.keys() - staged.paced:
        text += " That is a guess, since the job's timing is measured."
    observer.note(text)
    for warning in pace.warnings(experiment):
        observer.note(f"Warning: {warning}")
    return pace.dilation


def _stopped(folder: RunFolder, cause: str) -> Tally:
    tally = Tally(read_events(folder.events))
    log = EventLog(folder.events, lambda: tally.time)
    tally.add(log.record("run_stopped", cause=cause))
    log.close()
    return tally
