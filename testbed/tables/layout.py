"""Where a table lies in its file: the separator, the header, and the line on which data begins."""

import csv
import re
from functools import partial
from statistics import mode
from typing import NamedTuple
from unicodedata import normalize

from testbed.tables.numbers import QUANTITY

SEPARATORS = "\t;,| "
# A comment, unlike a spreadsheet's `#N/A` or `#DIV/0!`; or the fence around a pasted table.
COMMENT = re.compile(r"#(?![A-Z][A-Z/0]*[!?]?$)|```")
# Where rows begin with a name, `#1` is one, so a comment needs a space after the sign.
SPACED_COMMENT = re.compile(r"#+( |$)|```")
# A time of day, or a date with any time after it.
TIMESTAMP = re.compile(
    r"(\d+:\d\d|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\2(\d{4}|\d\d?)(?![\d.])|\d{8}T\d{4}"
    r"|(\d\d? [A-Za-z]{3,9}|[A-Za-z]{3,9} \d\d?,?) \d{4}\b)[-+\d:., TZAPMUCapm]*$"
)


class Layout(NamedTuple):
    separator: str
    header: list[list[str]]
    preamble: dict[int, str]  # whatever else stands above the data, by line
    lines_above: int


class _Row(NamedTuple):
    line: int
    cells: list[str]  # up to the last that is filled
    is_comment: bool


def layout_of(head: list[str], named_rows: bool, separators: str, one_value: bool) -> Layout:
    """From the first lines of a file."""
    if one_value and (layout := _one_column(head)):
        return layout
    cut = {separator: _rows(head, separator, named_rows) for separator in separators}
    # Spaces also cut a tabbed row, and any cell of two words in it, so they must do clearly better.
    separator = max(cut, key=lambda each: _evidence(cut[each]) * (0.75 if each == " " else 1))
    rows = cut[separator]
    is_data = _values if one_value else partial(_is_data, named_rows=named_rows)
    data = [row for row in rows if not row.is_comment and is_data(row.cells)]
    if not data:
        return Layout(separator, [], {}, len(head))
    width = mode(len(row.cells) for row in data[-len(data) // 2 :])
    # Above a full header, a short row of numbers is one of the instrument's settings.
    widest = next(row for row in rows if len(row.cells) >= width and not row.is_comment)
    start = next(row.line for row in data if widest in data or row.line > widest.line)
    above = [row for row in rows if row.line < start]
    header = _header(above, width)
    if faulty := _faulty_data_ending(header):
        start, header = faulty[0].line, header[: -len(faulty)]
        above = [row for row in above if row.line < start]
    if separator == " ":  # where a title of two words would shift those after it
        header = [row for row in header if len(row.cells) == width]
    preamble = {row.line: head[row.line - 1].strip() for row in above if row not in header}
    return Layout(separator, [row.cells for row in header], preamble, start - 1)


def _one_column(head: list[str]) -> Layout | None:
    """The layout of a file with one value on each line, if this is one."""

    def lone_values(rows: list[_Row]) -> list[_Row]:
        lone = (row for row in rows if not row.is_comment and not any(row.cells[:-1]))
        return [row for row in lone if QUANTITY.match(row.cells[-1])]

    # A spreadsheet writes separators even for the empty columns beside it.
    cut = {separator: _rows(head, separator, named_rows=False) for separator in "\t;,|"}
    separator = max(cut, key=lambda each: len(lone_values(cut[each])) / (len(cut[each]) or 1))
    rows, data = cut[separator], lone_values(cut[separator])
    if not data or 2 * len(data) < sum(row.line >= data[0].line for row in rows):
        return None
    above = [row for row in rows if row.line < data[0].line]
    header = [row for row in above[-1:] if not row.is_comment]
    if any(_is_data(row.cells, named_rows=False) for row in header):
        return None
    # Only a single title tells decimal commas from two columns of whole numbers.
    is_titled = header and "," not in header[0].cells[-1]
    if separator != ";" and not is_titled and any("," in row.cells[-1] for row in data):
        return None
    preamble = {row.line: head[row.line - 1].strip() for row in above if row not in header}
    return Layout(separator, [row.cells for row in header], preamble, data[0].line - 1)


def _rows(lines: list[str], separator: str, named_rows: bool) -> list[_Row]:
    rows = []
    for number, line in enumerate(lines, start=1):
        cells = _cells(line, separator)
        comment = SPACED_COMMENT if named_rows else COMMENT
        is_comment = bool(cells and comment.match(cells[0]))
        if cells := _cells(line.lstrip("# "), separator) if is_comment else cells:
            rows.append(_Row(number, cells, is_comment))
    return rows


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":  # a unit in brackets belongs to the title before it
        line = re.sub(r"(?<=\w) (?=[(\[])", "\N{NO-BREAK SPACE}", line.expandtabs())
    written = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [normalize("NFKC", cell).strip() for cell in written]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _header(above: list[_Row], width: int) -> list[_Row]:
    """The last rows that span most of the table. A comment must span it exactly."""
    header: list[_Row] = []
    for row in reversed(above):
        if row.is_comment or header:
            spans = len(row.cells) == width or (not row.is_comment and len(row.cells) > width)
            spans |= bool(header) and not row.is_comment and 2 * len(row.cells) > width + 1
        else:
            spans = 2 * len(row.cells) > width
        if spans and not (row.is_comment and _is_data(row.cells, named_rows=False)):
            header.insert(0, row)
        elif header:
            break
    return header


def _faulty_data_ending(header: list[_Row]) -> list[_Row]:
    """Under two titles, values beside bad or empty cells are rows, and must be reported."""
    for position, row in reversed([*enumerate(header)]):
        if len(row.cells) == 2 and not _values(row.cells):
            return header[position + 1 :]
        if row.is_comment or len(row.cells) != 2 or not _values(row.cells[1:]):
            break
    return []


def _evidence(rows: list[_Row]) -> float:
    """How well a separator cuts rows into values: decimal commas alone never do it cleanly."""
    return sum(_values(row.cells) / len(row.cells) for row in rows if len(row.cells) > 1)


def _values(cells: list[str]) -> int:
    return sum(bool(QUANTITY.match(cell) or TIMESTAMP.match(cell)) for cell in cells)


def _is_data(cells: list[str], named_rows: bool) -> bool:
    """A faulty first row is data too, so that it is reported. A header may number its columns."""
    if len(cells := [cell for cell in cells if cell]) < 2:
        return False
    if _values(cells[1:2] if named_rows else cells[:1]):
        return True
    if not named_rows and re.match("(?i)time|date", cells[0]):
        return False
    numbered = len(cells) > 2 and all(map(str.isdecimal, cells[1:]))
    counts = numbered and [int(c) - int(cells[1]) for c in cells[1:]] == [*range(len(cells) - 1)]
    return 2 * _values(cells) > len(cells) and not counts
