"""Tables of numbers as people and spreadsheets save them: SWIM traces and meters' readings."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from testbed.errors import BadInput

MAX_BYTES = 100_000_000
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# A comment, unlike a spreadsheet's `#N/A` or `#DIV/0!`; or a row of totals.
_ASIDE = re.compile(r"#(?![A-Z][A-Z/0]*[!?]?$)|(?i:(grand )?totals?|sum):?$")
_LINES_TRIED = 50


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Table:
    path: Path
    header: list[str]  # empty if there is none
    rows: list[Row]
    decimal_mark: str

    def number(self, row: Row, column: int, name: str) -> float:
        if not (cell := row.cells[column] if column < len(row.cells) else ""):
            raise self.fault(row, f"the {name} is missing. Fill the gap, or remove the row.")
        other_mark = "." if self.decimal_mark == "," else ","
        if _NUMBER.fullmatch(cell) and other_mark in cell:
            fix = "Use one decimal mark, and no thousands separator."
            raise self.fault(row, f"the {name} '{cell}' is ambiguous in this file. {fix}")
        if not _NUMBER.fullmatch(cell) or not math.isfinite(value := float(cell.replace(",", "."))):
            raise self.fault(row, f"the {name} '{cell[:40]}' is not a number. Write a plain one.")
        return value

    def fault(self, row: Row, message: str) -> BadInput:
        return BadInput(f"{self.path}:{row.line}: {message}")


def read_table(path: Path, first_number: int = 0) -> Table:
    """Data begins at the first row that is mostly numbers from column `first_number` on.

    Above it may be a title and a header. Empty rows and columns, comments and totals are dropped.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path}: larger than {MAX_BYTES // 10**6} MB. Use a part of it.")
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        separator = max("\t;,| ", key=lambda each: _evidence(lines, each))
        rows = _rows(lines, separator)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Correct the path.") from None
    except (UnicodeDecodeError, csv.Error):
        raise BadInput(f"{path}: not a table of UTF-8 text. Save it as CSV in UTF-8.") from None
    margin = min((next(n for n, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    rows = [Row(line, cells[margin:]) for line, cells in rows]
    start = next((n for n, row in enumerate(rows) if _is_data(row.cells[first_number:])), len(rows))
    header, rows = rows[start - 1].cells if start else [], rows[start:]
    marked = (c for row in rows for c in row.cells if _NUMBER.fullmatch(c) and re.search("[.,]", c))
    # The first that could not be a thousands separator tells. So does a semicolon between cells.
    usual = "," if separator == ";" else "."
    telling = next((c for c in marked if not re.fullmatch(r"[1-9]\d{0,2},\d{3}", c)), usual)
    return Table(path, header, rows, "," if "," in telling else ".")


def _rows(lines: list[str], separator: str) -> list[Row]:
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    for written in reader:
        cells = [cell.strip() for cell in written]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not _ASIDE.match(cells[0]):
            rows.append(Row(reader.line_num, cells))
    return rows


def _evidence(lines: list[str], separator: str) -> float:
    """How well a separator cuts rows into numbers: decimal commas alone never do it cleanly."""
    rows = [row.cells for row in _rows(lines[:_LINES_TRIED], separator) if len(row.cells) > 1]
    return sum(_numbers(cells) / len(cells) for cells in rows)


def _numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


def _is_data(cells: list[str]) -> bool:
    """A faulty first row is data too, so that it is reported. A header may number its columns."""
    counting = cells[1:] in ([str(n + first) for n in range(len(cells) - 1)] for first in (0, 1))
    mostly_numbers = 2 * _numbers(cells) > len(cells) and not counting
    return len(cells) > 1 and (_numbers(cells[:1]) == 1 or mostly_numbers)
