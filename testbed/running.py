"""One experiment from start to summary: stage it, run it, then judge the record."""

import json
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from testbed.emulation.machine import require_emulation
from testbed.errors import CannotEmulate
from testbed.events import EventLog, read_events, sort_events
from testbed.experiment import Experiment
from testbed.metrics import exporting
from testbed.results import checks
from testbed.results.folder import RunFolder, require_unused
from testbed.results.live import LiveRun
from testbed.results.samples import read_series
from testbed.results.summary import Summary, summarise
from testbed.results.tally import Tally
from testbed.staging import Staged, stage


class Observer(Protocol):
    def note(self, text: str) -> None: ...
    def progress(self, tally: Tally) -> None: ...


def run(
    experiment: Experiment, out: Path | None, metrics_port: int, observer: Observer, origin: float
) -> tuple[RunFolder, Summary]:
    """`origin` is the monotonic time from which the run's clock counts."""
    if out:
        require_unused(out)
    require_emulation(experiment)
    from testbed.emulation.launcher import Orders, emulate
    from testbed.emulation.workspace import new_workspace

    with exporting(metrics_port) as exporter, new_workspace() as workspace:
        staged = stage(experiment, workspace.disk(0))
        folder = RunFolder.create(experiment, out)
        live = exporter.run = LiveRun(experiment, folder)
        observer.note(f"Metrics are at {exporter.url}")

        def watch() -> None:
            with live.lock:
                live.refresh()
                observer.progress(live.tally)

        def stopped(cause: str) -> None:
            log = EventLog(folder.events, lambda: time.monotonic() - origin)
            log.record("run_stopped", cause=cause)
            log.close()

        interrupted = False
        try:
            emulate(workspace, Orders(experiment, [staged.plan], folder, origin), watch)
            watch()
        except KeyboardInterrupt:
            interrupted = True
            stopped("Interrupted.")
        except CannotEmulate as refusal:
            stopped(str(refusal))
            raise
        finally:
            exporter.run = None
            sort_events(folder.events)
            summary = _judge(experiment, staged, folder, workspace.disk(0), interrupted)
    return folder, summary


def _judge(
    experiment: Experiment, staged: Staged, folder: RunFolder, server_disk: Path, interrupted: bool
) -> Summary:
    tally, series = Tally(read_events(folder.events)), read_series(folder.samples)
    verdicts = []
    if (job := tally.jobs.get(0)) and job.outputs:
        folder.output.mkdir()
        parts = [folder.output / f"part-{number:05}" for number in range(len(job.outputs))]
        for name, part in zip(job.outputs, parts, strict=True):
            shutil.copyfile(server_disk / name, part)
        was_interrupted, interrupted = interrupted, True
        with suppress(KeyboardInterrupt):  # the sequential run can be long
            if not was_interrupted:
                verdicts.append(checks.links_carried_the_files(tally, series))
                verdicts.append(checks.output_is_right(staged.job_file, staged.inputs, parts))
                interrupted = False
    summary = summarise(
        experiment, tally, series, verdicts, interrupted=interrupted, input_hashes=staged.hashes
    )
    text = json.dumps(summary, indent=2, ensure_ascii=False)
    folder.summary.write_text(f"{text}\n", encoding="utf-8")
    folder.hand_to_user()
    return summary
