"""The `faults` section."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from testbed.errors import suggest
from testbed.events import STAGE_KINDS, has_node
from testbed.experiment.base import AnyCase, KeyPath, Number, Problem, Section, Whole, later_key
from testbed.experiment.links import UNLIMITED_RATE, Delay, LinkRate, Loss
from testbed.experiment.units import SHARE, Duration, Period, Share, within

TRIGGER = "trigger"  # as a node: the one whose event fired the fault

# The events on which a fault can fire.
TRIGGERS = (
    *(
        f"{stage}_{step}"
        for stage in STAGE_KINDS
        for step in ("created", "started", "finished", "validated")
    ),
    *(f"task_{state}" for state in ("sent", "returned", "valid", "invalid", "failed", "late")),
    *("task_trusted", "task_resumed", "input_seeded"),
    *("job_submitted", "job_finished", "downloaded", "download_failed", "uploaded"),
    *("round_began", "map_lost", "map_recomputed", "hosting_stopped"),
    *("node_killed", "node_restarted"),
)

Disk = Annotated[Literal["kept", "lost"], AnyCase]
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda written: written if isinstance(written, list) else [written]),
    Field(min_length=1),
]
NewRate = Annotated[
    LinkRate, BeforeValidator(lambda rate: UNLIMITED_RATE if rate == "unlimited" else rate)
]


class When(Section):
    event: Annotated[str, AnyCase]
    """The name of an event, such as `map_validated` or `reduce_started`."""
    unit: str | None = None
    """Only events of this unit, such as `map3` or `job2-reduce0`."""
    node: str | None = None
    """Only events on this node or group."""
    nth: Annotated[Whole, Field(ge=1)] = 1
    """Fire at this match."""

    @classmethod
    def expand(cls, written: Any) -> Any:
        return {"event": written} if isinstance(written, str) else written

    @model_validator(mode="after")
    def _known_event(self) -> Self:
        if self.event not in TRIGGERS:
            raise Problem(f"no event is named '{self.event}'. {suggest(self.event, TRIGGERS)}")
        if self.node and not has_node(self.event):
            raise Problem(f"{self.event} happens on no node. Remove this.", "node")
        return self


class Fault(Section):
    kind: str
    """`kill`, `pause`, `partition`, `link`, `slow`, `corrupt`, `corrupt-peer` or `churn`."""
    node: str | None = None
    """A node, a group, `server`, or `trigger`: the node of the event that fired it."""
    at: Duration | None = None
    """Fire this long after the first submission. With neither `at` nor `when`, the fault holds from
    the start."""
    when: When | None = None
    """Fire once, at an event: its name, or a mapping that narrows it."""
    lasts: Period | None = Field(None, alias="for")
    """Undo it after this long. If left out, it lasts."""
    optional: bool = False
    """The run does not fail if it never fires."""

    def targets(self) -> Iterator[tuple[KeyPath, str]]:
        """Each name of a node or group that it acts on, and where that is written."""
        if self.node:
            yield ("node",), self.node

    @model_validator(mode="after")
    def _has_a_target_and_one_moment(self) -> Self:
        if not (names := [name for _, name in self.targets()]):
            raise Problem("this is required. Write a node, a group, server or trigger.", "node")
        if self.at is not None and self.when:
            raise Problem("a fault fires `at` a time or `when` an event comes. Keep one.", "at")
        if TRIGGER in names and not (self.when and has_node(self.when.event)):
            raise Problem("`trigger` needs a `when` whose event happens on a node.", "node")
        return self


class Kill(Fault):
    disk: Disk = "kept"
    """Whether the node comes back with its programs, outputs and unsent reports."""


class Pause(Fault):
    pass


class Partition(Fault):
    """`node` is cut off from everyone else, or the `groups` from each other."""

    groups: Annotated[tuple[Names, ...], Field(min_length=2)] | None = None
    """In place of `node`: nodes, groups or lists of them, which are cut off from each other."""
    one_way: bool = False
    """Only the packets that `node`, or the first group, sends are dropped."""

    def targets(self) -> Iterator[tuple[KeyPath, str]]:
        yield from super().targets()
        for position, group in enumerate(self.groups or ()):
            yield from ((("groups", position), name) for name in group)

    @model_validator(mode="after")
    def _node_or_groups(self) -> Self:
        if self.node and self.groups:
            raise Problem("a partition has `node` or `groups`. Keep one.", "groups")
        return self


class LinkChange(Fault):
    up: NewRate | None = None
    """A new rate, or `unlimited`."""
    down: NewRate | None = None
    """A new rate, or `unlimited`."""
    delay: Delay | None = None
    """A new delay."""
    jitter: Delay | None = None
    """A new jitter."""
    loss: Loss | None = None
    """A new share of lost packets."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if {self.up, self.down, self.delay, self.jitter, self.loss} == {None}:
            raise Problem("this changes nothing. Add up, down, delay, jitter or loss.")
        return self


class Slow(Fault):
    factor: Annotated[Number, Field(ge=1, le=1000)] = 5.0
    """How many times slower its cores are."""


class Corrupt(Fault):
    collude: bool = False
    """Give the same wrong results as all other colluders."""
    probability: Annotated[Share, within(SHARE, "0%", "100%")] = later_key(1.0)
    """The chance that it lies about a task. Colluders lie about the same units."""
    once_trusted: bool = later_key(False)
    """Lie only from when adaptive replication trusts the node until it is caught, and so again."""
    tolerated: bool = later_key(False)
    """Its accepted lies are counted, but do not fail the run."""


class CorruptPeer(Fault):
    pass


class Churn(Fault):
    uptime: Period
    """The mean time that a node is up."""
    downtime: Period
    """The mean time that it is down."""
    distribution: Annotated[Literal["exponential", "weibull"], AnyCase] = "exponential"
    """Of both times."""
    shape: Annotated[Number, Field(ge=0.2, le=20)] | None = None
    """Of the Weibull distribution. Below 1, short and very long times are commoner."""
    disk: Disk = "kept"
    """As for `kill`."""

    @model_validator(mode="after")
    def _shape_is_weibulls(self) -> Self:
        if (self.distribution == "weibull") != (self.shape is not None):
            raise Problem("`shape` and `distribution: weibull` go together. Write both.", "shape")
        return self


KINDS: dict[str, type[Fault]] = {
    "kill": Kill,
    "pause": Pause,
    "partition": Partition,
    "link": LinkChange,
    "slow": Slow,
    "corrupt": Corrupt,
    "corrupt-peer": CorruptPeer,
    "churn": Churn,
}


def _fault(written: Any) -> Fault:
    if not isinstance(written, dict):
        raise Problem("this is not a fault. Write it like {kind: kill, node: home-1, at: 5s}.")
    if (kind := str(written.get("kind", "")).lower()) not in KINDS:
        raise Problem(f"no fault is of the kind '{kind}'. {suggest(kind, KINDS)}", "kind")
    return KINDS[kind].model_validate(written | {"kind": kind})


AnyFault = Annotated[SerializeAsAny[Fault], BeforeValidator(_fault)]
