"""Plans each job of a workload, and puts its files on the server's disk."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from testbed import bundled
from testbed.boinc.disk import Disk
from testbed.boinc.jobs import Agenda, JobPlan, Stage
from testbed.boinc.messages import File
from testbed.boinc.workunit import Work
from testbed.errors import BadInput
from testbed.experiment import Experiment
from testbed.experiment.scheduler import is_file
from testbed.experiment.task_times import TaskTimes
from testbed.experiment.workload import TABLE_1, Generated, Job, Trace
from testbed.mapreduce.generating import generate_text
from testbed.mapreduce.program import Package, build_burner, build_program
from testbed.mapreduce.splitting import join, split
from testbed.scheduling.choosing import make_policy
from testbed.staging.arrivals import Arrival, arrival_rate, arrivals
from testbed.staging.costs import cost_of
from testbed.staging.modelling import model_stages
from testbed.staging.shipping import pack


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
    policy_source: bytes = b""

    @property
    def agenda(self) -> Agenda:
        return Agenda(self.plans, self.arrival_rate, self.policy_source)


def stage(experiment: Experiment, folder: Path, *, emulated: bool) -> Staged:
    """Only on containers are tasks paced, and does a modelled job's input have bytes."""
    stager = _Stager(experiment, Disk(folder), emulated)
    if is_file(policy := experiment.scheduler.name):
        stager.staged.policy_source = Path(policy).read_bytes()
        stager.staged.hashes[policy] = _sha256(Path(policy))
        make_policy(experiment.scheduler, stager.staged.policy_source)  # to refuse a bad one now
    for arrival in (stream := arrivals(experiment)):
        stager.add(arrival)
    _require_output_to_falsify(experiment, stager.staged.plans)
    stager.staged.arrival_rate = arrival_rate(experiment, stream)
    if isinstance(trace := experiment.workload, Trace) and trace.trace != TABLE_1:
        stager.staged.hashes[trace.trace] = _sha256(Path(trace.trace))
    return stager.staged


def _require_output_to_falsify(experiment: Experiment, plans: list[JobPlan]) -> None:
    writes = (stage.output_count for plan in plans for stage in plan.stages.values())
    if any(fault.kind.startswith("corrupt") for fault in experiment.faults) and not any(writes):
        mend = "Use a real job, or give the model a `map_output` or an `output`."
        raise BadInput(f"no task writes a file, so there is nothing to corrupt. {mend}")


class _Stager:
    def __init__(self, experiment: Experiment, disk: Disk, emulated: bool) -> None:
        self.staged = Staged()
        self._experiment = experiment
        self._disk = disk
        self._emulated = emulated
        self._programs: dict[tuple[str, bytes], File] = {}
        self._burner = cache(
            lambda stage, size, paced: self._program(stage, build_burner(size, paced))
        )

    def add(self, arrival: Arrival) -> None:
        settings, startup = arrival.settings, 0.0
        if isinstance(settings, Job) and settings.input:
            stages = self._real(arrival.id, settings)
        else:
            task_times = TaskTimes(settings)
            inputs = self._filler(arrival, task_times.model.input)
            random = self._experiment.random("lengths", arrival.id)
            startup, stages = task_times.startup, {}
            for name, works, outputs in model_stages(arrival, task_times, inputs, random):
                program = self._burner(name, settings.app_size, self._is_paced(settings))
                stages[name] = Stage(program, works, outputs)
        if settings.timing == "paced":
            self.staged.paced.add(arrival.id)
        self.staged.plans.append(JobPlan(arrival.id, arrival.at, stages, settings.memory, startup))

    def _is_paced(self, settings: Job | Trace) -> bool:
        return self._emulated and settings.timing == "paced"

    def _real(self, number: int, job: Job) -> dict[str, Stage]:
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
        stages = {"map": Stage(mapper, splits, max(1, job.reduces))}
        if job.reduces:
            stages["reduce"] = Stage(program("reduce"), (Work(),) * job.reduces, 1)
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


def _split_names(job: int, maps: int) -> list[str]:
    return [f"job{job}-input{number}" for number in range(maps)]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
