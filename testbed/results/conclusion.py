"""After a run: collects its output, checks it, and writes the summary."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from testbed.checks import files
from testbed.checks.history import Check
from testbed.experiment import Experiment
from testbed.experiment.workload import Job
from testbed.results.figures import Circumstances, summarise
from testbed.results.folder import RunFolder
from testbed.results.summary import Summary
from testbed.results.tally import RunState
from testbed.samples import read_series
from testbed.workload import Staged


def conclude_run(
    experiment: Experiment,
    staged: Staged,
    folder: RunFolder,
    server_disk: Path,
    state: RunState,
    run: Circumstances,
) -> Summary:
    tally, series, parts = state.tally, read_series(folder.samples), {}
    for number in staged.real:
        if (job := tally.jobs.get(number)) and job.finished is not None:
            alone = isinstance(experiment.workload, Job)
            target = folder.output if alone else folder.output / f"job-{number}"
            parts[number] = _collect([server_disk / name for name in job.outputs], target)
    verdicts: list[Check] = []
    try:
        if not run.interrupted:
            if tally.jobs:
                verdicts.extend(state.audit.checks(experiment))
            if not tally.failures:
                verdicts.append(files.links_carried_the_files(tally.sent, tally.received, series))
            verdicts.extend(_check_outputs(staged, parts))
    except KeyboardInterrupt:  # the sequential run can be long
        run = run._replace(interrupted=True)
    summary = summarise(experiment, staged, tally, series, verdicts, run)
    text = json.dumps(summary, indent=2, ensure_ascii=False)
    folder.summary.write_text(f"{text}\n", encoding="utf-8")
    return summary


def _collect(outputs: list[Path], target: Path) -> list[Path]:
    target.mkdir(parents=True)
    return [shutil.copyfile(path, target / f"part-{n:05}") for n, path in enumerate(outputs)]


def _check_outputs(staged: Staged, parts: Mapping[int, list[Path]]) -> Iterator[Check]:
    outputs = {n: files.output_is_right(staged.real[n], parts[n]) for n in parts}
    if len(staged.plans) == 1:
        yield from outputs.values()
    elif outputs:
        wrong = [f"job {n}: {each.detail}" for n, each in outputs.items() if not each.passed]
        right = f"the output of {len(outputs)} job(s) matches a sequential run"
        yield Check(files.OUTPUT, not wrong, "; ".join(wrong) or right)
