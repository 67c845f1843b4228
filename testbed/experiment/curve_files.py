"""Power curves from files: a row of the SPECpower table, or a fit to a log."""

import re
from pathlib import Path

import numpy as np

from testbed.errors import BadInput
from testbed.experiment.curves import FileCurve, Watts
from testbed.experiment.table_files import left_out, unit_factors, until_changed
from testbed.experiment.units import POWER
from testbed.samples import Array
from testbed.tables import Column, Table, read_table
from testbed.tables.timestamps import has_timestamps
from testbed.words import listed

_SPEC_WATTS = {0.0: "ActiveIdle"} | {n / 10: f"{n}0_AvgPower" for n in range(1, 11)}
_SPEC_NAMES = "HW_Vendor", "HW_Model", "HW_CPUName"
_SEGMENTS = 1, 2, 3, 4, 5, 10  # that a fit tries
_FAR = 0.1  # of utilisation, from the log's readings to idle or full load


@until_changed
def _spec_table(path: str) -> Table:
    return read_table(Path(path), named_rows=True)


@until_changed
def read_specpower(path: str, server: str | None, line: int | None) -> FileCurve:
    """The watts at active idle and at the ten target loads."""
    table = _spec_table(path)
    columns = {column.title.casefold(): column for column in table.columns}
    for title in "HW_Model", *_SPEC_WATTS.values():
        if title.casefold() not in columns:
            raise BadInput(f"{path}: has no column {title}, so it is not the SPECpower table.")
    vendors, models, processors = (
        list(columns.get(title.casefold(), [""] * len(table))) for title in _SPEC_NAMES
    )
    names = [" ".join(filter(None, row)) for row in zip(vendors, models, processors, strict=True)]
    rows = [row for row in range(len(table)) if line in (None, table.lines[row])]
    if not rows:
        lines = f"{table.lines[0]} to {table.lines[-1]}" if len(table) else "none"
        raise BadInput(f"{path}: has no server on line {line}. Its rows are on lines {lines}.")
    wanted = _words(server or "")
    rows = [row for row in rows if set(wanted) <= set(_words(names[row]))]
    rows = [row for row in rows if _words(models[row]) == wanted] or rows
    if not rows:
        where = f"the server on line {line} is not" if line else "no server is"
        raise BadInput(f"{path}: {where} {server!r}. Use words from its HW_Model column.")
    if len(rows) > 1:
        found = listed([f"line {table.lines[row]} ({names[row]})" for row in rows])
        raise BadInput(f"{path}: {len(rows)} rows are {server!r}. Add the `line` of one: {found}.")
    chosen, points = table.only(rows[0]), []
    for load, title in _SPEC_WATTS.items():
        column = chosen.columns[table.columns.index(columns[title.casefold()])]
        points.append((load, Watts(float(_watts(chosen, column, title)[0]))))
    return FileCurve(tuple(points), f"SPECpower, {names[rows[0]]}")


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _watts(table: Table, column: Column, name: str) -> Array:
    factors = unit_factors(column, POWER, None)
    if "" not in factors and re.search(r"[(\[]|(?i:[_ ](m?a|amps?|k?wh|k?va|k?j)$)", column.title):
        raise table.title_fault(column, "states a unit that is not known. Use W, mW or kW.")
    watts = table.numbers(column, name, {"": 1} | factors)
    if (negative := watts < 0).any():
        raise table.fault(negative.argmax(), f"the {name} is negative. Correct it.")
    return watts


@until_changed
def fit_log(path: str) -> FileCurve:
    """Least squares, with as many equal segments as best predict a reading that is left out."""
    table = read_table(Path(path))
    load_column, watts_column = _log_columns(table)
    loads, watts = _utilisations(table, load_column), _watts(table, watts_column, "power")
    if np.ptp(loads) < _FAR:
        raise BadInput(f"{path}: the utilisation hardly varies. Log the node idle and busy.")
    fits = [_fit(loads, watts, segments) for segments in _SEGMENTS]
    least = min(score for score, _ in fits)
    # The simplest that is nearly as good.
    heights = next(each for score, each in fits if score <= 1.02 * least + 1e-6).clip(0)
    knots = np.linspace(0, 1, len(heights))
    error = float(np.sqrt(np.mean((np.interp(loads, knots, heights) - watts) ** 2)))
    warnings = list(left_out(table))
    if loads.min() > _FAR or loads.max() < 1 - _FAR:
        warnings.append(
            f"{path}: has utilisations from {loads.min():.0%} to {loads.max():.0%} only. Beyond "
            "them, the curve is extended in a straight line."
        )
    points = tuple(zip(knots.tolist(), map(Watts, heights.round(6).tolist()), strict=True))
    return FileCurve(points, f"fitted to {len(table):,} readings", tuple(warnings), error)


def _fit(loads: Array, watts: Array, segments: int) -> tuple[float, Array]:
    """The error when each reading in turn is left out, and the watts at the segments' ends."""
    knots = np.linspace(0, 1, segments + 1)
    weights = np.maximum(0, 1 - segments * np.abs(loads[:, None] - knots))
    heights, _, rank, _ = np.linalg.lstsq(weights, watts)
    leverage = (np.linalg.qr(weights)[0] ** 2).sum(axis=1)
    is_extended = segments > 1 and weights.max(axis=0).min() < 0.5
    if rank <= segments or is_extended or leverage.max() > 1 - 1e-9:
        return np.inf, heights
    return float(np.sqrt(np.mean(((watts - weights @ heights) / (1 - leverage)) ** 2))), heights


def _log_columns(table: Table) -> tuple[Column, Column]:
    numeric = [c for c in table.columns if c.has_numbers() and not has_timestamps(c)]
    if len(numeric) == 2 and not any(column.title for column in numeric):
        return numeric[0], numeric[1]

    def matching(*patterns: str) -> list[Column]:
        texts = {c: " ".join([c.title.replace("_", " "), *c.units()]) for c in numeric}
        found = ([c for c in numeric if re.search(f"(?i){p}", texts[c])] for p in patterns)
        return next(filter(None, found), [])

    watts = matching(r"watt|\b[mk]?w\b", "power")
    numeric = [column for column in numeric if column not in watts]
    loads = matching("util", "cpu|load|busy|usage", "%")
    if len(loads) != 1 or len(watts) != 1:
        raise BadInput(
            f"{table.path}: needs one column of utilisation and one of watts. Title them "
            "`utilisation` and `watts`, and no others so."
        )
    return loads[0], watts[0]


def _utilisations(table: Table, column: Column) -> Array:
    """Bare numbers are percentages if the title says so, or if they go well past 1."""
    loads = table.numbers(column, "utilisation", {"": 1, "%": 1})
    is_percent = column.units() or re.search(r"(?i)%|percent|pct", column.title) or loads.max() > 2
    loads = loads / 100 if is_percent else loads
    if (outside := (loads < 0) | (loads > 1.02)).any():  # counters overshoot a little
        problem = f"the utilisation is {loads[(row := outside.argmax())]:.0%}"
        raise table.fault(row, f"{problem}. Give that of the whole node, from 0 to 100%.")
    return loads.clip(0, 1)
