"""The `boinc` section: replication, deadlines and how files move."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from testbed.experiment.base import AnyCase, Problem, Section, Whole
from testbed.experiment.units import DURATION, Period

ReplicaCount = Annotated[Whole, Field(ge=1, le=100)]


def _poll(written: Any) -> float | str:
    if isinstance(written, str) and written.lower() == "held":
        return "held"
    if (interval := DURATION.parse(written)) < 0.1:
        raise Problem("too short an interval. Write 100ms or more, or `held`.")
    return interval


Poll = Annotated[
    float | Literal["held"],
    BeforeValidator(_poll),
    PlainSerializer(lambda poll: poll if poll == "held" else DURATION.format(poll)),
]


class Replicas(Section):
    map: ReplicaCount = 2
    reduce: ReplicaCount = 2

    @classmethod
    def expand(cls, written: Any) -> Any:
        return {"map": written, "reduce": written} if isinstance(written, int) else written


class Boinc(Section):
    replicas: Replicas = Replicas()
    quorum: ReplicaCount = Field(
        default_factory=lambda boinc: min(2, boinc["replicas"].map, boinc["replicas"].reduce)
    )
    deadline: Period = 3600.0
    max_errors: Annotated[Whole, Field(ge=0)] = 3
    max_replicas: ReplicaCount = 10
    buffer: Annotated[Whole, Field(ge=0, le=1000)] = 0
    poll: Poll = "held"
    transfers: Annotated[Literal["server", "peers", "peers-only"], AnyCase] = "peers"
    parallel_downloads: Annotated[Whole, Field(ge=1, le=64)] = 4
    peer_failures: Annotated[Whole, Field(ge=1)] = 3
    hosting_timeout: Period = 86400.0

    @model_validator(mode="after")
    def _replicas_reach_quorum(self) -> Self:
        for stage, replicas in self.replicas:
            if replicas < self.quorum:
                raise Problem(
                    f"a quorum of {self.quorum} cannot be reached by {replicas} {stage} "
                    f"replica(s). Lower it, or raise `replicas.{stage}`.",
                    "quorum",
                )
            if replicas > self.max_replicas:
                raise Problem(
                    f"{replicas} is more than `max_replicas` ({self.max_replicas}). Raise that.",
                    "replicas",
                    stage,
                )
        return self
