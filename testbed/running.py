"""One experiment from start to summary: stage it, run it in either world, then judge the record."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Protocol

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
from testbed.simulation.simulator import simulation
from testbed.staging import Staged, stage
from testbed.staging.advice import advice
from testbed.staging.needs import memory_needed


class Observer:
    """Hears how a run is going. This one ignores it."""

    def note(self, text: str) -> None: ...
    def progress(self, tally: Tally) -> None: ...


class World(Protocol):
    mode: str
    server_disk: Path

    def run(self, staged: Staged, folder: RunFolder, watch: Callable[[Tally], None]) -> Tally:
        """Write the record, calling `watch` now and then, and give the tally of all its events."""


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
        staged = stage(experiment, world.server_disk, with_filler=not simulate)
        if not simulate:
            require_memory(memory_needed(experiment, staged))
        exporter = stack.enter_context(exporting(metrics_port if simulate else metrics_port or 0))
        folder = RunFolder.create(experiment, out)
        stack.callback(folder.hand_to_user)
        exporter.follow(Watch(experiment, folder, world.mode, len(staged.plans)))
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
            experiment, staged, folder, world.server_disk, tally, world.mode, interrupted
        )
        exporter.status = summary["status"]
    if isinstance(stop, CannotEmulate):
        stop.folder = folder.path
        raise stop
    return folder, summary


def _world(experiment: Experiment, simulate: bool, origin: float) -> AbstractContextManager[World]:
    if simulate:
        return simulation(experiment)
    require_emulation(experiment)
    from testbed.emulation.launcher import emulation  # only now: it needs Linux and Docker

    return emulation(experiment, origin)


def _stopped(folder: RunFolder, cause: str) -> Tally:
    tally = Tally(read_events(folder.events))
    log = EventLog(folder.events, lambda: tally.time)
    tally.add(log.record("run_stopped", cause=cause))
    log.close()
    return tally
