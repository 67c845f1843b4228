"""After a run: collects its output, checks it, and writes the summary."""

import json
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from testbed.experiment import Experiment
from testbed.experiment.workload import Job
from testbed.results import checks
from testbed.results.audit import Check
from testbed.results.folder import RunFolder
from testbed.results.samples import read_series
from testbed.results.summary import Summary, summarise
from testbed.results.tally import Tally
from testbed.staging import Staged


def judge(
    experiment: Experiment,
    staged: Staged,
    folder: RunFolder,
    server_disk: Path,
    tally: Tally,
    mode: str,
    interrupted: bool,
    dilation: float,
    origin: float | None,
) -> Summary:
    """`origin` is the monotonic time at which an emulated run's command began."""
    series, parts = read_series(folder.samples), {}
    for number in staged.real:
        if (job := tally.jobs.get(number)) and job.finished is not None:
            alone = isinstance(experiment.workload, Job)
            target = folder.output if alone else folder.output / f"job-{number}"
            parts[number] = _collect([server_disk / name for name in job.outputs], target)
    verdicts: list[Check] = []
    try:
        if not interrupted and tally.jobs:
            verdicts.extend(tally.audit.checks(experiment))
        if not interrupted and not tally.failures:
            verdicts.append(checks.links_carried_the_files(tally, series))
        if not interrupted:
            verdicts.extend(_check_outputs(staged, parts))
    except KeyboardInterrupt:  # the sequential run can be long
        interrupted = True
    summary = summarise(experiment, staged, tally, series, verdicts, mode, interrupted)
    summary["dilation"] = dilation
    summary["wall_seconds"] = origin and time.monotonic() - origin
    text = json.dumps(summary, indent=2, ensure_ascii=False)
    folder.summary.write_text(f"{text}\n", encoding="utf-8")
    return summary


def _collect(outputs: list[Path], target: Path) -> list[Path]:
    target.mkdir(parents=True)
    return [shutil.copyfile(path, target / f"part-{n:05}") for n, path in enumerate(outputs)]


def _check_outputs(staged: Staged, parts: Mapping[int, list[Path]]) -> Iterator[Check]:
    outputs = {n: checks.output_is_right(staged.real[n], parts[n]) for n in parts}
    if len(staged.plans) == 1:
        yield from outputs.values()
    elif outputs:
        wrong = [f"job {n}: {each.detail}" for n, each in outputs.items() if not each.passed]
        right = f"the output of {len(outputs)} job(s) matches a sequential run"
        yield Check(checks.OUTPUT, not wrong, "; ".join(wrong) or right)
