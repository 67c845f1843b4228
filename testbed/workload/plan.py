"""Plans each job of a workload, and puts its files on the server's disk."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from testbed import bundled
from testbed.boinc.disk import Disk
from testbed.boinc.messages import File
from testbed.boinc.plans import JobPlan, ServerConfig, Stage, Work
from testbed.errors import BadInput
from testbed.experiment import Experiment
from testbed.experiment.task_times import TaskTimes
from testbed.experiment.workload import TABLE_1, Generated, Job, Trace, job_name
from testbed.mapreduce.context import Sources
from testbed.mapreduce.program import Package, build_modelled_program, build_program
from testbed.mapreduce.splits import generate_text, join, split
from testbed.power.ceiling import check_cap
from testbed.workload.arrivals import Arrival, arrival_rate, arrivals
from testbed.workload.costs import cost_of
from testbed.workload.job_package import copy_policy, pack, policy_files
from testbed.workload.modelled_jobs import modelled_stages
from testbed.workload.real_jobs import RealJob, pieces_for, real_stages
from testbed.workload.reference import References
from testbed.workload.triggers import faults_that_never_fire


@dataclass
class Staged:
    plans: list[JobPlan] = field(default_factory=list)
    real: dict[int, RealJob] = field(default_factory=dict)  # by id; the others are modelled
    paced: set[int] = field(default_factory=set)  # ids
    hashes: dict[str, str] = field(default_factory=dict)  # SHA-256 of each shipped file and input
    arrival_rate: float = 0.0
    policy_source: Path | None = None
    warnings: list[str] = field(default_factory=list)  # found while staging
    references: References = field(default_factory=dict)  # the sequential runs that have begun

    @property
    def length_is_a_guess(self) -> bool:
        return bool(self.real.keys() - self.paced) or any(plan.until for plan in self.plans)

    @property
    def config(self) -> ServerConfig:
        return ServerConfig(self.plans, self.arrival_rate, self.policy_source)


def stage(experiment: Experiment, folder: Path, *, emulated: bool) -> Staged:
    """Only on containers are tasks paced, and does a modelled job's input have bytes."""
    stager = _Stager(experiment, stream := arrivals(experiment), Disk(folder), emulated)
    stager.staged.warnings += check_cap(experiment)
    stager.staged.policy_source = copy_policy(experiment.scheduler, folder / "policy")
    for file in policy_files(experiment.scheduler).values():
        stager.staged.hashes[str(file)] = _sha256(file)
    for arrival in stream:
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


def _startup_share(job: Job, maps: Stage) -> float:
    cost, source = cost_of(job)
    size = fmean(work.input.size if work.input else 0 for work in maps.works)
    return 0.0 if source == "guessed" or not cost.start else cost.start / cost.seconds("map", size)


class _Stager:
    def __init__(
        self, experiment: Experiment, stream: list[Arrival], disk: Disk, emulated: bool
    ) -> None:
        self.staged = Staged()
        self._experiment = experiment
        self._disk = disk
        self._emulated = emulated
        self._arrivals, self._pieces = {each.id: each for each in stream}, _output_pieces(stream)
        self._programs: dict[tuple[str, bytes], File] = {}
        self._modelled_program = cache(
            lambda stage, size, paced: self._program(stage, build_modelled_program(size, paced))
        )

    def add(self, arrival: Arrival) -> None:
        settings, startup = arrival.settings, 0.0
        if isinstance(settings, Job) and settings.is_real:
            stages = self._real(arrival, settings)
            share = _startup_share(settings, stages[0])
        else:
            times, paced = TaskTimes(settings), self._is_paced(settings)
            splits, startup = self._filler(arrival, times.model.input), times.startup
            share = min(1.0, startup / times.seconds("map"))
            stages = list(
                modelled_stages(
                    arrival,
                    splits,
                    self._pieces[arrival.id],
                    lambda kind: self._modelled_program(kind, settings.app_size, paced),
                    self._experiment.random("lengths", arrival.id),
                )
            )
        if settings.timing == "paced":
            self.staged.paced.add(arrival.id)
        until = settings.until if isinstance(settings, Job) else None
        self.staged.plans.append(
            JobPlan(arrival.id, arrival.at, tuple(stages), settings.memory, startup, share, until)
        )

    def _is_paced(self, settings: Job | Trace) -> bool:
        return self._emulated and settings.timing == "paced"

    def _real(self, arrival: Arrival, job: Job) -> list[Stage]:
        # A bundled job goes by its name, since its path is that of one installation.
        names_of = {path: name for name, path in bundled.JOBS.items()}
        packed = pack(job)
        self.staged.warnings += packed.warnings
        shipped = {names_of.get(path, str(path)): path for path in packed.sources.values()}
        self.staged.hashes |= {name: _sha256(path) for name, path in shipped.items()}
        text: Path | None = None
        splits: tuple[Work, ...] = ()
        sources: Sources = [
            (job_name(self._arrivals[n].settings, n), 0) for n in arrival.input_jobs
        ]
        if not sources:
            text, sources = self._text(arrival.id, job, packed.steps[0].whole_files)
            splits = self._splits(text, _split_names(arrival.id, job.maps))
        self.staged.real[arrival.id] = real = RealJob(
            *(job, job_name(job, arrival.id), packed.steps, sources, text),
            *(arrival.input_jobs, self._pieces[arrival.id]),
        )

        def build(package: Package, stage: str, options: dict[str, int]) -> File:
            kind = "reduce" if stage == "reduce" else "map"
            cost = cost_of(job)[0].of_stage(kind) if self._is_paced(job) else None
            return self._program(kind, build_program(package, stage, job.app_size, cost, **options))

        return list(real_stages(real, splits, build))

    def _text(self, number: int, job: Job, whole_files: bool) -> tuple[Path, Sources]:
        if isinstance(job.input, Generated):
            text = self._disk.folder / f"job{number}-generated.txt"
            generate_text(text, job.input.generate, self._experiment.random("input", number))
            self.staged.hashes[text.name] = _sha256(text)
            if whole_files:
                join([text], None, text := self._disk.folder / f"job{number}-joined.txt")
            return text, [("generated.txt", text.stat().st_size)]
        inputs = list(map(Path, job.input)) if isinstance(job.input, tuple) else []
        text = self._disk.folder / f"job{number}-joined.txt"
        sources = join(inputs, None if whole_files else job.encoding, text)
        self.staged.hashes |= {str(path): _sha256(path) for path in inputs}
        return text, sources

    def _splits(self, text: Path, names: list[str]) -> tuple[Work, ...]:
        split([text], [self._disk.folder / name for name in names])
        files = list(map(self._disk.file, names))
        offsets = accumulate((file.size for file in files), initial=0)
        return tuple(Work(file, None, offset) for file, offset in zip(files, offsets, strict=False))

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


def _output_pieces(stream: list[Arrival]) -> dict[int, int]:
    """By job, the files into which each part of its output is cut for the maps that read it."""
    parts = {job.id: job.reduces or job.maps for job in stream}
    pieces = defaultdict[int, int](lambda: 1)
    for job in stream:
        reads_itself = job.rounds > 1 and not getattr(job.settings, "feedback", None)
        for writers in job.input_jobs, (job.id,) if reads_itself else ():
            for writer in writers:
                needed = pieces_for(job.maps, sum(parts[each] for each in writers))
                pieces[writer] = max(pieces[writer], needed)
    return pieces


def _split_names(job: int, maps: int) -> list[str]:
    return [f"job{job}-input{number}" for number in range(maps)]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
