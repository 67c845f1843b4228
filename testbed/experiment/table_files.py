"""What the tables of a population share: sample files and availability traces."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar, TypeVarTuple

from testbed.errors import BadInput
from testbed.experiment.base import Problem
from testbed.experiment.units import Dimension
from testbed.tables import Column, Table
from testbed.words import listed

Ts = TypeVarTuple("Ts")
T = TypeVar("T")


def until_changed(read: Callable[[str, *Ts], T]) -> Callable[[str, *Ts], T]:
    """Remember what was read from a file, since every node and every seed asks again."""

    @lru_cache(maxsize=32)
    def remembered(_: object, path: str, *arguments: Any) -> T:
        return read(path, *arguments)

    def current(path: str, /, *arguments: *Ts) -> T:
        try:
            status = os.stat(path)
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}. Correct the path.") from None
        return remembered((status.st_size, status.st_mtime_ns), path, *arguments)

    return current


def unit_factors(column: Column, dimension: Dimension, usual: float | None) -> dict[str, float]:
    """For `Table.numbers`. A bare number is in the unit of its title, or else the `usual` one."""
    factors = {} if usual is None else {"": usual}
    last_word = re.findall(r"[^\s_()\[\],]+", column.title)[-1:]
    for key, unit in [*(("", word) for word in last_word), *((u, u) for u in column.units())]:
        with suppress(Problem):
            factors[key] = dimension.parse(f"1{unit}")
    return factors


def left_out(table: Table) -> Iterator[str]:
    if lines := [f"line {n}" for n, text in table.skipped.items() if not text.startswith("#")]:
        yield f"{table.path}: left out as a title or a total: {listed(lines)}."
