"""A column of a meter file, with what it is taken as."""

from collections.abc import Iterable
from dataclasses import dataclass
from shlex import quote

from testbed.errors import BadInput
from testbed.power.meter_units import (
    AMPERE,
    CURRENT,
    POWER,
    SECOND,
    TIME,
    VOLT,
    VOLTAGE,
    WATT,
    MeterUnit,
    unit_named,
)
from testbed.samples import Array
from testbed.tables import Column, Table

SKIP = "skip"
_USUAL_UNIT = {TIME: SECOND, CURRENT: AMPERE, POWER: WATT, VOLTAGE: VOLT}


@dataclass(eq=False)
class Channel:
    """A column, and what it is taken as."""

    table: Table
    column: Column
    quantity: str = CURRENT
    unit: MeterUnit | None = None  # if the file or the user states one
    left_out: str = ""  # why
    choice: str = ""  # what `--column` says
    is_named: bool = False  # by `--column`, and not only matched by a pattern

    @property
    def name(self) -> str:
        return self.column.title or f"column {self.column.number}"

    @property
    def unit_taken(self) -> MeterUnit:
        return self.unit or _USUAL_UNIT[self.quantity]

    def values(self) -> Array:
        """In seconds, amperes, watts or volts. A cell's own unit comes before its column's."""
        in_cells = {text: unit_named(text) for text in self.column.units()}
        factors = {t: u.factor for t, u in in_cells.items() if u and u.quantity == self.quantity}
        if len(set(factors.values())) < 2 or self.choice:
            factors[""] = self.unit_taken.factor
        name = TIME if self.quantity == TIME else f"{self.quantity} of {self.name}"
        return self.table.numbers(self.column, name, factors)

    def flags(self, *meanings: str) -> str:
        shared = sum(other.title == self.column.title for other in self.table.columns) > 1
        key = self.column.number if shared or not self.column.title else self.column.title
        return " or ".join(f"--column {quote(f'{key}={meaning}')}" for meaning in meanings)

    def doubt(self, problem: str, *meanings: str) -> BadInput:
        fix = f"Add {self.flags(*meanings)}."
        return BadInput(f"{self.table.path}: {self.name!r} {problem}. {fix}")


def in_use(channels: Iterable[Channel], *quantities: str) -> list[Channel]:
    return [each for each in channels if each.quantity in quantities and not each.left_out]


def nodes_of(channels: Iterable[Channel]) -> list[Channel]:
    return in_use(channels, CURRENT, POWER)
