"""A MapReduce job: what is submitted, and how far it has come."""

from dataclasses import dataclass, field
from typing import NamedTuple

from testbed.boinc.messages import File
from testbed.boinc.workunit import Work, WorkUnit


@dataclass(frozen=True)
class Stage:
    program: File
    works: tuple[Work, ...]  # one for each unit
    output_count: int  # files from each unit


@dataclass(frozen=True)
class JobPlan:
    """The paper's per-job configuration."""

    id: int
    at: float  # seconds after the first submission
    stages: dict[str, Stage]  # in the order that they run: setup, map, reduce, cleanup
    memory: int
    startup: float = 0.0  # of a modelled map: the seconds that each piece of it pays again

    def unit_count(self, stage: str) -> int:
        return len(self.stages[stage].works) if stage in self.stages else 0


class Agenda(NamedTuple):
    plans: list[JobPlan]  # in order of time
    arrival_rate: float  # jobs a second, as the server's operator knows it
    policy_source: bytes = b""  # of a user's own


@dataclass(eq=False)
class Job:
    plan: JobPlan
    submitted: float
    stages: dict[str, list[WorkUnit]] = field(default_factory=dict)  # those begun so far
    undecided: int = 0  # units of the current stage
    ended: bool = False

    @property
    def next_stage(self) -> str | None:
        return next((stage for stage in self.plan.stages if stage not in self.stages), None)

    def units(self) -> list[WorkUnit]:
        originals = [unit for units in self.stages.values() for unit in units]
        return originals + [repeat for unit in originals for repeat in unit.repeats]

    def accepted(self, stage: str) -> list[tuple[File, ...]]:
        """The canonical outputs of each unit of a stage that is complete."""
        return [unit.canonical.outputs for unit in self.stages[stage] if unit.canonical]
