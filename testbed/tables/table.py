"""A table that has been read, and its cells as numbers."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from testbed.errors import BadInput
from testbed.tables.numbers import QUANTITY, Notation

_LARGEST = 1e30  # instruments write 9.9e37 for an overload


@dataclass(eq=False)
class Column:
    number: int  # from 1, as a spreadsheet shows it
    titles: list[str]  # its cell in each row of the header
    blocks: list[str]  # runs of cells, a line each: a string for every cell takes ten times as much

    def __iter__(self) -> Iterator[str]:
        for block in self.blocks:
            yield from block.split("\n")

    @property
    def title(self) -> str:
        return " ".join(filter(None, self.titles))

    def units(self) -> list[str]:
        """What follows the numbers in the cells, in order of first use."""
        lettered = (block for block in self.blocks if re.search(r"[^-+\d.,\n]", block))
        units = dict.fromkeys(found[2] for block in lettered for found in QUANTITY.finditer(block))
        return list(filter(None, units))

    def has_numbers(self) -> bool:
        return any(map(QUANTITY.search, self.blocks))


@dataclass
class Table:
    path: Path
    columns: list[Column]
    lines: NDArray[np.int32]  # where each row is in the file
    skipped: dict[int, str]  # titles, comments and totals, by line
    notation: Notation

    def __len__(self) -> int:
        return len(self.lines)

    def numbers(
        self, column: Column, name: str, factors: Mapping[str, float] | None = None
    ) -> NDArray[np.float64]:
        """`factors` has the units that a cell may state, and "" for a number that states none."""
        factors = factors or {"": 1}
        if "" in factors and (plain := self._plain(column)) is not None:
            return plain * factors[""]
        values = (self._number(row, cell, name, factors) for row, cell in enumerate(column))
        return np.fromiter(values, float, len(self))

    def fault(self, row: int | np.integer, message: str) -> BadInput:
        return BadInput(f"{self.path}:{self.lines[row]}: {message}")

    def title_fault(self, column: Column, message: str) -> BadInput:
        """At the line of the header that has the end of the column's title."""
        last = next(filter(None, reversed(column.titles)), "")
        with self.path.open(encoding="utf-8-sig") as file:
            above = list(enumerate(islice(file, self.lines[0] - 1), start=1))
        line = max((n for n, text in above if last in normalize("NFKC", text)), default=len(above))
        return BadInput(f"{self.path}:{line}: {column.title[:80]!r} {message}")

    def only(self, row: int) -> "Table":
        """One row, so that a fault in another does not matter."""
        columns = [replace(c, blocks=[next(islice(c, row, None))]) for c in self.columns]
        return replace(self, columns=columns, lines=self.lines[row : row + 1])

    def missing(self, row: int, name: str) -> BadInput:
        return self.fault(row, f"the {name} is missing. Fill the gap, or remove the row.")

    def _plain(self, column: Column) -> NDArray[np.float64] | None:
        """The quick way, for a column of nothing but plain numbers."""
        foreign = re.compile(rf"[^-+\deE\n{self.notation.decimal_mark}]")
        if not any(map(foreign.search, column.blocks)):
            with suppress(ValueError):
                cells = (block.replace(",", ".").split("\n") for block in column.blocks)
                values = np.concatenate([np.array(block, float) for block in cells])
                return values if np.abs(values).max() < _LARGEST else None
        return None

    def _number(self, row: int, cell: str, name: str, factors: Mapping[str, float]) -> float:
        if not cell:
            raise self.missing(row, name)
        problem = "is not a number. Write a plain one."
        if (found := QUANTITY.match(cell)) and found[2] in factors:
            try:
                if abs(value := self.notation.parse(found[1]) * factors[found[2]]) < _LARGEST:
                    return value
                problem = "is too large, as a meter's overload is. Correct it, or remove the row."
            except ValueError:
                problem = "is ambiguous in this file. Use one decimal mark, and no thousands mark."
        elif found and found[2]:
            problem = "has a unit that does not fit its column. Convert it."
        elif found:
            problem = "has no unit, while its column has several. Add the unit."
        raise self.fault(row, f"the {name} {cell[:40]!r} {problem}")
