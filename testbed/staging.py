"""Puts a workload's programs and input on the server's disk, and plans its jobs."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from testbed import bundled
from testbed.boinc.disk import Disk
from testbed.boinc.jobs import JobPlan
from testbed.boinc.messages import File
from testbed.experiment import Experiment
from testbed.experiment.workload import Generated
from testbed.mapreduce.generating import generate_text
from testbed.mapreduce.program import build_program
from testbed.mapreduce.splitting import split


class Staged(NamedTuple):
    plan: JobPlan
    job_file: Path
    inputs: list[Path]
    hashes: dict[str, str]  # SHA-256 of the job and each input


def stage(experiment: Experiment, folder: Path) -> Staged:
    workload, disk = experiment.workload, Disk(folder)
    job_file = bundled.JOBS.get(workload.job, Path(workload.job))
    if isinstance(workload.input, Generated):
        inputs = {"generated": folder / "generated.txt"}
        generate_text(inputs["generated"], workload.input.generate, experiment.random("input"))
    else:
        inputs = {path: Path(path) for path in workload.input}
    paths = list(inputs.values())
    names = [f"job0-input{number}" for number in range(workload.maps)]
    split(paths, [folder / name for name in names])

    def program(stage: str, **options: int) -> File:
        data = build_program(job_file, stage, workload.app_size, memory=workload.memory, **options)
        (folder / f"{stage}-program").write_bytes(data)
        return disk.file(f"{stage}-program")

    programs = {
        "map": program("map", partitions=workload.reduces, combine=workload.combine),
        "reduce": program("reduce"),
    }
    splits = tuple(map(disk.file, names))
    plan = JobPlan(0, 0.0, programs, splits, workload.reduces, workload.memory)
    sources = {workload.job: job_file} | inputs
    return Staged(plan, job_file, paths, {name: _sha256(path) for name, path in sources.items()})


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
