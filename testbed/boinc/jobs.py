"""A MapReduce job: what is submitted, and how far it has come."""

from dataclasses import dataclass, field

from testbed.boinc.messages import File
from testbed.boinc.workunit import WorkUnit


@dataclass(frozen=True)
class JobPlan:
    """The paper's per-job configuration."""

    id: int
    at: float  # seconds after the first submission
    programs: dict[str, File]  # by stage, in the order that the stages run
    splits: tuple[File, ...]
    reduces: int
    memory: int

    def unit_count(self, stage: str) -> int:
        return len(self.splits) if stage == "map" else self.reduces

    def output_count(self, stage: str) -> int:
        return self.reduces if stage == "map" else 1


@dataclass(eq=False)
class Job:
    plan: JobPlan
    submitted: float
    stages: dict[str, list[WorkUnit]] = field(default_factory=dict)  # those begun so far
    undecided: int = 0  # units of the current stage
    ended: bool = False

    @property
    def next_stage(self) -> str | None:
        return next((stage for stage in self.plan.programs if stage not in self.stages), None)

    def accepted(self, stage: str) -> list[tuple[File, ...]]:
        """The canonical outputs of each unit of a stage that is complete."""
        return [unit.canonical.outputs for unit in self.stages[stage] if unit.canonical]
