"""SWIM traces: a job a row, with its id, its times and its sizes."""

import re
from pathlib import Path
from typing import NamedTuple

from testbed.errors import BadInput
from testbed.tables import Column, Table, read_table

_COLUMNS = "id", "submit time", "gap", "input bytes", "shuffle bytes", "output bytes"
_TITLES = r"submit|arriv", r"gap|inter", r"input|^in\b", r"shuffle", r"output|^out\b"
_OTHER_UNIT = re.compile(
    r"(?i)(?<![a-z])([kmgt]i?b|[mun]s|min(utes)?|h|hours|milli[a-z]*)(?![a-z])"
)


class SwimJob(NamedTuple):
    submitted: float
    input: int
    shuffle: int


class SwimTrace(NamedTuple):
    jobs: list[SwimJob]
    left_out: list[int]  # the lines of titles and totals


def read_swim(path: Path) -> SwimTrace:
    table = read_table(path, named_rows=True)
    if not len(table):
        raise BadInput(f"{path}: holds no jobs. Each row has: {', '.join(_COLUMNS)}.")
    values = []
    for name, column in zip(_COLUMNS[1:], _columns(table), strict=True):
        if _OTHER_UNIT.search(column.title):
            raise BadInput(f"{path}: {column.title!r} is not in seconds or bytes. Convert it.")
        values.append(table.numbers(column, name, {"": 1, "B" if "bytes" in name else "s": 1}))
        if (negative := values[-1] < 0).any():
            raise table.fault(negative.argmax(), f"the {name} is negative. Correct it.")
    rows = zip(*(each.tolist() for each in values), strict=True)
    return SwimTrace(
        [SwimJob(at, round(size), round(shuffle)) for at, _, size, shuffle, _ in rows],
        [line for line, text in table.skipped.items() if not text.startswith("#")],
    )


def _columns(table: Table) -> list[Column]:
    """Those after the id: in SWIM's order, unless a header names each. Any others are unused."""
    named = [[c for c in table.columns if re.search(t, c.title.lower())] for t in _TITLES]
    named[0] = [each for each in named[0] if each not in named[1]]  # inter_job_submit_gap is a gap
    if all(len(found) == 1 for found in named):
        return [found[0] for found in named]
    columns = [c for c in table.columns[1:] if c.number < table.columns[0].number + len(_COLUMNS)]
    if len(columns) < len(_TITLES):
        raise table.fault(0, f"a column is missing or empty. SWIM has: {', '.join(_COLUMNS)}.")
    return columns
