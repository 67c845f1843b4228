"""Power figures from a real meter's readings, in a CSV file."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mode

import numpy as np

from testbed.errors import BadInput
from testbed.experiment.loading import load_power
from testbed.experiment.power import Power
from testbed.power.meter import PowerFigures, power_figures
from testbed.samples import Array
from testbed.tables import Row, Table, read_table

_OTHER_UNIT = re.compile(
    r"(?<![A-Za-z])(mA|ms|us|min|(?i:(milli\w+|micro\w+|minute|hour|watt|volt)s?))(?![A-Za-z])"
    r"|[(\[][WVh][)\]]"
)
_TIME = re.compile(r"(?i)(time(stamp)?|seconds|t$)(?![a-z\d])")


def power_of_readings(path: Path, overrides: Iterable[str]) -> tuple[Power, PowerFigures]:
    """A time in seconds, then amperes for each server. A reading holds until the next."""
    model, table = load_power(Power(), overrides), read_table(path)
    names, readings = _readings(_without_row_numbers(table))
    if len(names) < model.stack_size:
        raise BadInput(
            f"{path}: {len(names)} server(s) make no stack of {model.stack_size}. "
            f"Add --set power.stack_size={len(names)}."
        )
    seconds, columns = np.diff(readings[0]), dict(zip(names, readings[1:, :-1], strict=True))

    def currents(servers: Sequence[str]) -> tuple[Array, Array]:
        return np.array([columns[name] for name in servers]), seconds

    return model, power_figures(model, names, currents, float(np.median(seconds)), noise=None)


def _without_row_numbers(table: Table) -> Table:
    """pandas and R write them before the time, in a column with no title."""
    if len(table.header) < 2 or table.header[0] or not _TIME.match(table.header[1]):
        return table
    rows = [Row(line, cells[1:]) for line, cells in table.rows]
    return replace(table, header=table.header[1:], rows=rows)


def _readings(table: Table) -> tuple[list[str], Array]:
    if len(table.rows) < 2:
        raise BadInput(
            f"{table.path}: fewer than two readings. Each row needs a time in seconds, as a plain "
            "number, and then a current in amperes for each server."
        )
    width = mode(len(row.cells) for row in table.rows)
    header = table.header if len(table.header) == width else []
    for title in header:
        if _OTHER_UNIT.search(title):
            raise BadInput(
                f"{table.path}: the column '{title}' is not in seconds or amperes. Convert it."
            )
    if late := next(filter(_TIME.match, header[1:]), None):
        raise BadInput(f"{table.path}: the column '{late}' is a time. Only the first may be.")
    numbered = [f"server {column}" for column in range(1, width)]
    names = header[1:] if len(set(header[1:]) - {""}) == width - 1 else numbered
    rows: list[list[float]] = []
    for row in table.rows:
        if len(row.cells) > width:
            raise table.fault(row, f"{len(row.cells)} columns, where most rows have {width}.")
        time = table.number(row, 0, "time")
        if rows and time < rows[-1][0]:
            raise table.fault(
                row, f"time runs backwards, from {rows[-1][0]:g} to {time:g}. Sort the rows."
            )
        currents = [table.number(row, n, f"current of {name}") for n, name in enumerate(names, 1)]
        if (least := min(currents)) < 0:
            name = names[currents.index(least)]
            raise table.fault(
                row, f"the current of {name} is negative. Check the probe's direction."
            )
        rows.append([time, *currents])
    if rows[0][0] == rows[-1][0]:
        raise table.fault(table.rows[-1], "no time has passed since the first reading.")
    return names, np.array(rows).T
