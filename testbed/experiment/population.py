"""The values that can differ between the nodes of a group, and how they are drawn."""

from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, PlainSerializer, TypeAdapter, WithJsonSchema

from testbed.experiment.base import Number, Problem
from testbed.experiment.distributions import Distribution, Drawable, Quantity
from testbed.experiment.links import Delay, LinkRate
from testbed.experiment.units import DURATION, RATE, SHARE, SIZE, Duration, Size, within

RECORD = "nodes.json"  # in a run folder

_CHANCE = Quantity(SHARE, 0, 1)
TIME = Quantity(DURATION, 0, DURATION.parse("3650d"))


class Draw(NamedTuple):
    """One node's values, in bit/s, seconds and bytes."""

    name: str
    speed: float
    up: float | None
    down: float | None
    delay: float
    memory: int | None
    nat: bool
    joins: float = 0.0
    first_online: float | None = 0.0  # None if it never is
    trace_host: str | None = None


def _read_nat(written: Any) -> bool | float:
    if isinstance(written, str) and "%" in written:
        return _CHANCE.read(written)
    try:
        return TypeAdapter(bool).validate_python(written)
    except ValueError:
        raise Problem("write true, false, or the chance of NAT, such as 80%.") from None


DrawnSpeed = Annotated[
    float | Distribution, Drawable(Annotated[Number, Field(gt=0)], Quantity(None, 0.001, 10_000))
]
DrawnRate = Annotated[float | Distribution, Drawable(LinkRate, Quantity(RATE, 8e3, 1e12))]
DrawnDelay = Annotated[float | Distribution, Drawable(Delay, Quantity(DURATION, 0, 2))]
DrawnSize = Annotated[int | Distribution, Drawable(Size, Quantity(SIZE, 0, 1e15))]
DrawnTime = Annotated[
    float | Distribution, Drawable(Annotated[Duration, within(DURATION, "0s", "3650d")], TIME)
]
Nat = Annotated[
    bool | float,
    BeforeValidator(_read_nat),
    PlainSerializer(lambda nat: nat if isinstance(nat, bool) else SHARE.format(nat)),
    WithJsonSchema({"anyOf": [{"type": "boolean"}, {"title": "percentage", "type": "string"}]}),
]
