"""A grid's carbon intensity file, as it is published."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from testbed.errors import BadInput
from testbed.experiment.carbon import Intensity
from testbed.experiment.table_files import left_out, unit_factors, until_changed
from testbed.experiment.units import DURATION
from testbed.samples import Array
from testbed.tables import Column, Table, read_table
from testbed.tables.timestamps import AmbiguousTime, has_timestamps, moments
from testbed.words import duration, listed

_GRAMS = {"g": 1, "gram": 1, "kg": 1e3, "t": 1e6, "tonne": 1e6, "lb": 453.59237}
_KWH = {"wh": 1e-3, "kwh": 1, "mwh": 1e3, "gwh": 1e6}
_GAS = r"co2[-_ ]?(?:equivalent|eq|e)?\.?"
_UNIT = re.compile(r"([a-z]+?)s?[ _]*(?:/|[ _]per[ _])[ _]*([a-z]+)")
_MOST = 5000  # gCO₂/kWh, which is several times that of lignite
_YEAR_2000, _YEAR_2100 = 946_684_800, 4_102_444_800


@until_changed
def read_carbon(path: str, title: str | None) -> tuple[Intensity, float | None]:
    """Counted from the first row. Also gives that row's seconds since 1970, if it has a date."""
    table = read_table(Path(path))
    if len(table) < 2:
        raise BadInput(f"{path}: needs two rows or more, each with a time and gCO₂/kWh.")
    clock = _time_columns(table)
    column = _intensity_column(table, clock, title)
    times = _seconds(table, clock)
    values = table.numbers(column, "intensity") * _factor(table, column)
    if (outside := (values < 0) | (values > _MOST)).any():
        problem = f"{values[(row := outside.argmax())]:g} gCO₂/kWh is outside 0 to {_MOST}"
        raise table.fault(row, f"{problem}. Correct it, or state the unit in the column's title.")
    order = -1 if times[-1] < times[0] else 1  # some files have the newest row first
    if (stuck := order * np.diff(times) <= 0).any():
        fix = "Sort the rows, keep those of one region, and use UTC where clocks change."
        raise table.fault(stuck.argmax() + 1, f"this time is repeated or out of order. {fix}")
    warnings = *left_out(table), *_gaps(table, np.abs(np.diff(times)))
    times, values = times[::order], values[::order]
    first, times = float(times[0]), np.round(times - times[0], 6)
    steps = tuple(zip(times.tolist(), values.tolist(), strict=True))
    is_dated = has_timestamps(clock[0]) and not _is_time_of_day(clock[0])
    is_dated |= _YEAR_2000 <= first < _YEAR_2100
    return Intensity(steps, float(2 * times[-1] - times[-2]), warnings), first if is_dated else None


def _is_time_of_day(column: Column) -> bool:
    return bool(re.match(r"\d+:", next(iter(column))))


def _time_columns(table: Table) -> list[Column]:
    """Of `from` and `to`, the first. A date may have its time of day in another column."""
    stamped = [column for column in table.columns if has_timestamps(column)]
    if not stamped:
        named = (c for c in table.columns if re.search(r"(?i)time|hour|minute|second", c.title))
        return [next(named, table.columns[0])]
    dates = [column for column in stamped if not _is_time_of_day(column)][:1]
    if dates and ":" in next(iter(dates[0])):
        return dates
    return dates + [column for column in stamped if _is_time_of_day(column)][:1]


def _seconds(table: Table, columns: list[Column]) -> Array:
    if not has_timestamps(first := columns[0]):
        if re.search(r"[(\[](?!(?i:utc|unix|epoch))", first.title) and not unit_factors(
            first, DURATION, None
        ):
            raise table.title_fault(first, "states a unit that is not known. Use s, min or h.")
        return table.numbers(first, "time", unit_factors(first, DURATION, 1))
    try:
        return moments(table, columns, "h")
    except AmbiguousTime as doubt:
        raise BadInput(f"{doubt} Write dates like 2020-01-31.") from None


def _intensity_column(table: Table, clock: list[Column], title: str | None) -> Column:
    others = [c for c in table.columns if c not in clock and not has_timestamps(c)]
    numeric = [column for column in others if column.has_numbers()] or others
    if title:
        chosen = [c for c in others if title.casefold() in (c.title.casefold(), str(c.number))]
    else:
        named = [c for c in numeric if re.search(r"(?i)intensity|co2|/[km]wh", c.title)]
        chosen = named or numeric
    if len(chosen) == 1:
        return chosen[0]
    names = listed([f"{c.number} {c.title!r}" if c.title else str(c.number) for c in numeric])
    if not numeric:
        raise BadInput(f"{table.path}: has only times. Add a column of gCO₂/kWh.")
    problem = f"no one column is {title!r}" if title else "several columns could be the intensity"
    raise BadInput(f"{table.path}: {problem}. Give `column` one of: {names}.")


def _factor(table: Table, column: Column) -> float:
    """To gCO₂/kWh, which a title with no unit is taken to mean."""
    title = re.sub(_GAS, "", column.title.lower().replace("_", " "))
    found = _UNIT.search(title) or re.search(r"([a-z]+?)s? +([kmg]wh)\b", title)
    if found and found[1] in _GRAMS and found[2] in _KWH:
        return _GRAMS[found[1]] / _KWH[found[2]]
    if found or re.search(r"/|%|\b(kg|t|tonnes?|tons?|lbs?|ppm|[kmg]wh?)\b", title):
        fix = "Use gCO2/kWh, kg/MWh, kg/kWh, t/MWh or lb/MWh."
        raise table.title_fault(column, f"states a unit that is not known. {fix}")
    return 1


def _gaps(table: Table, steps: Array) -> Iterator[str]:
    """A file may change its step, as Britain's does, so any that is common counts as regular."""
    lengths, counts = np.unique(steps, return_counts=True)
    common = lengths[counts >= max(2, len(steps) / 10)]
    regular = common.max() if len(common) else lengths.min()
    if len(rows := np.flatnonzero(steps > 1.5 * regular)):
        others = [f"line {line}" for line in table.lines[rows[1:] + 1]]
        yield (
            f"{table.path}:{table.lines[rows[0] + 1]}: there is a gap of "
            f"{duration(steps[rows[0]])} before this row, where the usual step is "
            f"{duration(regular)}. The earlier intensity holds through it."
            + (f" There are more gaps before {listed(others)}." if others else "")
        )
