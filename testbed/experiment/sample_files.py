"""The file of a `sample` distribution: a column of measured values."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from testbed.errors import BadInput
from testbed.experiment.distributions import Quantity
from testbed.experiment.table_files import left_out, unit_factors, until_changed
from testbed.experiment.units import Dimension
from testbed.tables import Column, Table, read_table
from testbed.words import listed

# A core of speed 1 tells the server that it does 1 GFLOPS.
_SPEED = Dimension(
    "a speed",
    "15GFLOPS",
    {"FLOPS": Decimal("1e-9"), "MFLOPS": Decimal("1e-3"), "GFLOPS": 1, "TFLOPS": 1000},
)
_OUTLIER = 50  # times the next largest value


class SampleFile(NamedTuple):
    values: list[float]
    warnings: list[str]


@until_changed
def read_sample(path: str, title: str | None, scale: float, quantity: Quantity) -> SampleFile:
    table = read_table(Path(path), one_value=True)
    column, dimension = _column(table, title), quantity.dimension or _SPEED
    factors = unit_factors(column, dimension, None if quantity.dimension else 1)
    if not (factors or column.units()):
        raise BadInput(
            f"{path}: the values have no unit. Write each like {dimension.example}, or end the "
            "column's title with the unit."
        )
    noun = dimension.noun.split()[-1]
    values = scale * table.numbers(column, noun, factors or {dimension.example: 1})
    if (outside := (values < quantity.least) | (values > quantity.most)).any():
        fix = f"Use {quantity.limits}, or give a `scale`."
        written = quantity.write(float(values[row := outside.argmax()]))
        raise table.fault(row, f"the {noun} {written} is out of range. {fix}")
    return SampleFile(values.tolist(), [*left_out(table), *_outlier(table, values)])


def _column(table: Table, title: str | None) -> Column:
    numeric = [column for column in table.columns if column.has_numbers()]
    if not numeric:
        raise BadInput(f"{table.path}: holds no numbers. Write a value on each line.")
    wanted = (title or "").casefold()
    chosen = [c for c in numeric if not title or wanted in (c.title.casefold(), str(c.number))]
    if len(chosen) == 1:
        return chosen[0]
    names = listed(
        [repr(column.title) if column.title else str(column.number) for column in numeric]
    )
    if title:
        raise BadInput(f"{table.path}: no one column of numbers is '{title}'. It has {names}.")
    fix = "Choose one with `column`."
    if len(numeric) == 2 and not numeric[1].title:
        fix += " If these are decimal commas, write a title on the first line."
    raise BadInput(f"{table.path}: has numbers in the columns {names}. {fix}")


def _outlier(table: Table, values: NDArray[np.float64]) -> Iterator[str]:
    if len(values) >= 100 and 0 < _OUTLIER * (second := np.sort(values)[-2]) < values.max():
        yield (
            f"{table.path}:{table.lines[values.argmax()]}: this value is "
            f"{values.max() / second:,.0f} times the next largest. It is drawn like any other, so "
            "remove it if it is no measurement."
        )
