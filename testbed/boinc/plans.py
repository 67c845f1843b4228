"""A job as it is submitted: stages of work units, and where each stage's input comes from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from testbed.boinc.messages import CpuLoad, File
from testbed.scheduling.policy import HOUSEKEEPING


class Work(NamedTuple):
    """What one unit is to do, beside reading its stage's `inputs`."""

    input: File | None = None
    load: CpuLoad | None = None


class Shuffle(NamedTuple):
    """As a stage's input: unit N reads file N of each unit of an earlier stage of its job."""

    stage: str


class JobOutput(NamedTuple):
    """As a stage's input: it has a unit for each file of another job's output."""

    job: int


@dataclass(frozen=True)
class Stage:
    id: str  # it begins with the kind, since its units' names are all that a stock client logs
    kind: str  # setup, map, reduce or cleanup
    program: File
    works: tuple[Work, ...]  # one for each unit, or one for them all if it reads a job's output
    output_count: int  # files from each unit
    inputs: tuple[Shuffle | JobOutput, ...] = ()

    @property
    def shuffled_stages(self) -> list[str]:
        return [each.stage for each in self.inputs if isinstance(each, Shuffle)]

    @property
    def input_jobs(self) -> list[int]:
        return [each.job for each in self.inputs if isinstance(each, JobOutput)]


@dataclass(frozen=True)
class JobPlan:
    """The paper's per-job configuration."""

    id: int
    at: float  # seconds after the first submission
    stages: tuple[Stage, ...]  # each begins when the one before it is validated
    memory: int
    startup: float = 0.0  # of a modelled map: the seconds that each piece of it pays again

    @cached_property
    def stage_by_id(self) -> dict[str, Stage]:
        return {stage.id: stage for stage in self.stages}

    @cached_property
    def shuffled_stages(self) -> set[str]:
        """The ids of those whose outputs a later stage reads."""
        return {source for stage in self.stages for source in stage.shuffled_stages}

    @property
    def input_jobs(self) -> list[int]:
        return [job for stage in self.stages for job in stage.input_jobs]

    @property
    def output_stage(self) -> Stage:
        return [stage for stage in self.stages if stage.kind not in HOUSEKEEPING][-1]

    @property
    def splits(self) -> list[File]:
        """The job's own input."""
        return [work.input for stage in self.stages for work in stage.works if work.input]

    def unit_count(self, kind: str) -> int:
        return sum(len(stage.works) for stage in self.stages if stage.kind == kind)


class ServerConfig(NamedTuple):
    plans: list[JobPlan]  # those that are known before the run, in order of time
    arrival_rate: float  # jobs a second, as the server's operator knows it
    policy_source: Path | None = None  # of a user's own: its folder on the server's disk
