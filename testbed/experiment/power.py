"""The `power` section. The defaults are those of the GreenMap paper's servers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from testbed.experiment.base import AnyCase, Number, Problem, Section, Whole, later_key
from testbed.experiment.units import (
    DURATION,
    SHARE,
    VOLTAGE,
    Current,
    Duration,
    Share,
    Voltage,
    within,
)

Efficiency = Annotated[Share, within(SHARE, "1%", "100%")]


class Power(Section):
    stack_size: Annotated[Whole, Field(ge=1)] = 4
    """Nodes form stacks of this many, in order."""
    voltage: Annotated[Voltage, within(VOLTAGE, "0.1V", "1000V")] = 12.0
    """Across each node."""
    conventional_efficiency: Efficiency = 0.85
    """Of an ordinary supply."""
    stack_efficiency: Efficiency = 0.95
    """Of a stack's differential converters."""
    converters: Annotated[Literal["virtual-bus", "neighbours"], AnyCase] = later_key("virtual-bus")
    """Whether a stack's converters join each node to a shared bus, or to the next node."""
    curve: tuple[tuple[Number, Current], ...] = ((0.0, 2.8), (0.5, 4.8), (1.0, 5.5))
    """Utilisation and current, joined by straight lines."""
    window: Annotated[Duration, within(DURATION, "100ms", "1h")] = 1.0
    """Utilisation is averaged over this long."""
    wake_up: Duration = later_key(60.0)
    """How long a stack takes to come on when your own policy switches it."""

    @model_validator(mode="after")
    def _curve_spans_idle_to_full(self) -> Self:
        loads = [load for load, _ in self.curve]
        if loads[:1] != [0] or loads[-1] != 1 or any(a >= b for a, b in pairwise(loads)):
            raise Problem(
                "utilisations must rise from 0 to 1. Write it like [[0, 2.8A], [1, 5.5A]].", "curve"
            )
        return self

    def stacks(self, nodes: Sequence[str]) -> list[tuple[str, ...]]:
        size = self.stack_size
        return [tuple(nodes[end - size : end]) for end in range(size, len(nodes) + 1, size)]

    def unstacked(self, nodes: Sequence[str]) -> Sequence[str]:
        return nodes[len(nodes) - len(nodes) % self.stack_size :]
