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
    """Replicas of each map."""
    reduce: ReplicaCount = 2
    """Replicas of each reduce."""

    @classmethod
    def expand(cls, written: Any) -> Any:
        return {"map": written, "reduce": written} if isinstance(written, int | str) else written


class Boinc(Section):
    replicas: Replicas = Replicas()
    """One number, or one for each stage. For a trace, the default is the quorum, or 1."""
    quorum: ReplicaCount = Field(
        default_factory=lambda boinc: min(2, boinc["replicas"].map, boinc["replicas"].reduce)
    )
    """Equal outputs needed, from distinct nodes. By default 2, or 1 if a stage has one replica."""
    deadline: Period = 3600.0
    """A replica that is not reported by then is issued again. After ten of them it is given up."""
    max_errors: Annotated[Whole, Field(ge=0)] = 3
    """A unit with more failed replicas fails its job."""
    max_replicas: ReplicaCount = 10
    """The most that one unit may have in all."""
    buffer: Annotated[Whole, Field(ge=0, le=1000)] = 0
    """Tasks that a client may hold beyond its slots."""
    poll: Poll = "held"
    """`held`: the server holds a request until it has work. Or an interval, with back-off."""
    transfers: Annotated[Literal["server", "peers", "peers-only"], AnyCase] = "peers"
    """`server` is plain BOINC and `peers` is BOINC-MR. With `peers-only` the server gets only the
    hashes of map outputs."""
    parallel_downloads: Annotated[Whole, Field(ge=1, le=64)] = 4
    """For each task."""
    peer_failures: Annotated[Whole, Field(ge=1)] = 3
    """Failed downloads from mappers, after which a reducer takes the rest from the server."""
    hosting_timeout: Period = 86400.0
    """How long a mapper serves a job's outputs."""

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
