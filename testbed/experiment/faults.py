"""The `faults` section."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from testbed.errors import suggest
from testbed.events import TRIGGERS, has_node
from testbed.experiment.base import AnyCase, KeyPath, Number, Problem, Section, Whole
from testbed.experiment.links import UNLIMITED_RATE, Delay, LinkRate, Loss
from testbed.experiment.units import Duration, Period

TRIGGER = "trigger"  # as a node: the one whose event fired the fault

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
    unit: str | None = None
    node: str | None = None
    nth: Annotated[Whole, Field(ge=1)] = 1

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
    node: str | None = None
    at: Duration | None = None
    when: When | None = None
    lasts: Period | None = Field(None, alias="for")
    optional: bool = False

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


class Pause(Fault):
    pass


class Partition(Fault):
    """`node` is cut off from everyone else, or the `groups` from each other."""

    groups: Annotated[tuple[Names, ...], Field(min_length=2)] | None = None
    one_way: bool = False  # only `node`, or the first group, cannot send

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
    down: NewRate | None = None
    delay: Delay | None = None
    jitter: Delay | None = None
    loss: Loss | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if {self.up, self.down, self.delay, self.jitter, self.loss} == {None}:
            raise Problem("this changes nothing. Add up, down, delay, jitter or loss.")
        return self


class Slow(Fault):
    factor: Annotated[Number, Field(ge=1, le=1000)] = 5.0


class Corrupt(Fault):
    collude: bool = False


class CorruptPeer(Fault):
    pass


class Churn(Fault):
    uptime: Period  # means
    downtime: Period
    distribution: Annotated[Literal["exponential", "weibull"], AnyCase] = "exponential"
    shape: Annotated[Number, Field(ge=0.2, le=20)] | None = None
    disk: Disk = "kept"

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
