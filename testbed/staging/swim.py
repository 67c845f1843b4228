"""SWIM traces as published: a job a row, with no header and no durations.

The columns are the job's id, its submit second, the gap since the last, and the bytes of its
input, shuffle and output. Later columns are ignored.
"""

from pathlib import Path
from typing import NamedTuple

from testbed.errors import BadInput
from testbed.tables import read_table

_COLUMNS = "id", "submit time", "gap", "input bytes", "shuffle bytes", "output bytes"


class SwimJob(NamedTuple):
    submitted: float
    input: int
    shuffle: int


def read_swim(path: Path) -> list[SwimJob]:
    table, jobs = read_table(path, first_number=1), []
    for row in table.rows:
        if len(row.cells) < len(_COLUMNS):
            raise table.fault(row, f"{len(row.cells)} columns. SWIM has: {', '.join(_COLUMNS)}.")
        numbers = [table.number(row, column, _COLUMNS[column]) for column in range(1, 6)]
        if min(numbers) < 0:
            name = _COLUMNS[1 + numbers.index(min(numbers))]
            raise table.fault(row, f"the {name} is negative. Correct it.")
        jobs.append(SwimJob(numbers[0], round(numbers[2]), round(numbers[3])))
    if not jobs:
        raise BadInput(f"{path}: holds no jobs. Each row has: {', '.join(_COLUMNS)}.")
    return jobs
