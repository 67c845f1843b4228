"""Plans each job of a workload, and puts its files on the server's disk."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from testbed import bundled
from testbed.boinc.disk import Disk
from testbed.boinc.messages import CpuLoad, File
from testbed.boinc.plans import JobPlan, ServerConfig, Shuffle, Stage, Work
from testbed.errors import BadInput
from testbed.experiment import Experiment
from testbed.experiment.task_times import TaskTimes
from testbed.experiment.workload import TABLE_1, Generated, Job, Trace
from testbed.mapreduce.program import Package, build_modelled_program, build_program
from testbed.mapreduce.splits import generate_text, join, split
from testbed.workload.arrivals import Arrival, arrival_rate, arrivals
from testbed.workload.costs import cost_of
from testbed.workload.job_package import copy_policy, pack, policy_files
from testbed.workload.triggers import faults_that_never_fire


class RealJob(NamedTuple):
    settings: Job
    package: Package
    text: Path  # all its input, as plain text


@dataclass
class Staged:
    plans: list[JobPlan] = field(default_factory=list)
    real: dict[int, RealJob] = field(default_factory=dict)  # by id; the others are modelled
    paced: set[int] = field(default_factory=set)  # ids
    hashes: dict[str, str] = field(default_factory=dict)  # SHA-256 of each shipped file and input
    arrival_rate: float = 0.0
    policy_source: Path | None = None

    @property
    def config(self) -> ServerConfig:
        return ServerConfig(self.plans, self.arrival_rate, self.policy_source)


def stage(experiment: Experiment, folder: Path, *, emulated: bool) -> Staged:
    """Only on containers are tasks paced, and does a modelled job's input have bytes."""
    stager = _Stager(experiment, Disk(folder), emulated)
    stager.staged.policy_source = copy_policy(experiment.scheduler, folder / "policy")
    for file in policy_files(experiment.scheduler).values():
        stager.staged.hashes[str(file)] = _sha256(file)
    for arrival in (stream := arrivals(experiment)):
        stager.add(arrival)
    _require_output_to_falsify(experiment, stager.staged.plans)
    for fault, problem in faults_that_never_fire(experiment, stager.staged.plans):
        if not fault.optional:
            raise BadInput(problem)
    stager.staged.arrival_rate = arrival_rate(experiment, stream)
    if isinstance(trace := experiment.workload, Trace) and trace.trace != TABLE_1:
        stager.staged.hashes[trace.trace] = _sha256(Path(trace.trace))
    return stager.staged


def _require_output_to_falsify(experiment: Experiment, plans: list[JobPlan]) -> None:
    writes = (stage.output_count for plan in plans for stage in plan.stages)
    if any(fault.kind.startswith("corrupt") for fault in experiment.faults) and not any(writes):
        fix = "Use a real job, or give the model a `map_output` or an `output`."
        raise BadInput(f"no task writes a file, so there is nothing to corrupt. {fix}")


class _Stager:
    def __init__(self, experiment: Experiment, disk: Disk, emulated: bool) -> None:
        self.staged = Staged()
        self._experiment = experiment
        self._disk = disk
        self._emulated = emulated
        self._programs: dict[tuple[str, bytes], File] = {}
        self._modelled_program = cache(
            lambda stage, size, paced: self._program(stage, build_modelled_program(size, paced))
        )

    def add(self, arrival: Arrival) -> None:
        settings, startup = arrival.settings, 0.0
        if isinstance(settings, Job) and settings.input:
            stages = self._real(arrival.id, settings)
        else:
            task_times = TaskTimes(settings)
            inputs = self._filler(arrival, task_times.model.input)
            random = self._experiment.random("lengths", arrival.id)
            startup, stages = task_times.startup, []
            for kind, works, outputs in model_stages(arrival, task_times, inputs, random):
                program = self._modelled_program(kind, settings.app_size, self._is_paced(settings))
                stages.append(_stage(kind, program, works, outputs))
        if settings.timing == "paced":
            self.staged.paced.add(arrival.id)
        self.staged.plans.append(
            JobPlan(arrival.id, arrival.at, tuple(stages), settings.memory, startup)
        )

    def _is_paced(self, settings: Job | Trace) -> bool:
        return self._emulated and settings.timing == "paced"

    def _real(self, number: int, job: Job) -> list[Stage]:
        (package, shipped), folder = pack(job), self._disk.folder
        # A bundled job goes by its name, since its path is that of one installation.
        names_of = {path: name for name, path in bundled.JOBS.items()}
        sources = {names_of.get(path, str(path)): path for path in shipped.values()}
        if isinstance(job.input, Generated):
            text = folder / f"job{number}-generated.txt"
            generate_text(text, job.input.generate, self._experiment.random("input", number))
            sources[text.name] = text
        else:
            inputs, text = list(map(Path, job.input or ())), folder / f"job{number}-joined.txt"
            join(inputs, job.encoding, text)
            sources |= {str(path): path for path in inputs}
        names = _split_names(number, job.maps)
        split([text], [folder / name for name in names])
        self.staged.real[number] = RealJob(job, package, text)
        self.staged.hashes |= {name: _sha256(path) for name, path in sources.items()}

        def program(stage: str, **options: int) -> File:
            cost = cost_of(job)[0].of_stage(stage) if self._is_paced(job) else None
            data = build_program(package, stage, job.app_size, cost, memory=job.memory, **options)
            return self._program(stage, data)

        mapper = program("map", partitions=job.reduces, combine=job.combine)
        splits = tuple(Work(self._disk.file(name)) for name in names)
        stages = [_stage("map", mapper, splits, max(1, job.reduces))]
        if job.reduces:
            stages.append(_stage("reduce", program("reduce"), (Work(),) * job.reduces, 1))
        return stages

    def _filler(self, arrival: Arrival, size: int) -> list[File | None]:
        if not size:
            return [None] * arrival.maps
        names, each = _split_names(arrival.id, arrival.maps), size // arrival.maps
        if self._emulated:
            return [self._disk.filler(name, each) for name in names]
        return [File(name, each, name) for name in names]

    def _program(self, stage: str, data: bytes) -> File:
        """Jobs that have the same program share it, so a client fetches it once."""
        if (key := (stage, hashlib.sha256(data).digest())) not in self._programs:
            name = f"{stage}-program{len(self._programs)}"
            (self._disk.folder / name).write_bytes(data)
            self._programs[key] = self._disk.file(name)
        return self._programs[key]


def _stage(kind: str, program: File, works: tuple[Work, ...], output_count: int) -> Stage:
    """An experiment's job has at most one stage of each kind, so the kind serves as its id."""
    inputs = (Shuffle("map"),) if kind == "reduce" else ()
    return Stage(kind, kind, program, works, output_count, inputs)


def _split_names(job: int, maps: int) -> list[str]:
    return [f"job{job}-input{number}" for number in range(maps)]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def model_stages(
    arrival: Arrival, task_times: TaskTimes, inputs: list[File | None], random: Random
) -> Iterator[tuple[str, tuple[Work, ...], int]]:
    """Each stage's kind, its units' work, and how many files a unit writes."""
    model, maps, reduces = task_times.model, arrival.maps, arrival.reduces
    # For each stage: units, files from each, and bytes from all.
    layout = {
        "setup": (1, 0, 0),
        "map": (maps, reduces, model.map_output) if reduces else (maps, 1, model.output),
        "reduce": (reduces, 1, model.output),
        "cleanup": (1, 0, 0),
    }
    for stage, phases in task_times.phases.items():
        units, files, volume = layout[stage]
        size = volume // (units * files) if units and volume else 0
        works = []
        for position in range(units):
            length = 1 + random.uniform(-model.spread, model.spread)
            load = CpuLoad(
                tuple((seconds * length, busy) for seconds, busy in phases),
                size,
                f"{stage}{position}",
            )
            works.append(Work(inputs[position] if stage == "map" else None, load))
        if works:
            yield stage, tuple(works), files if size else 0
