"""Reads a table from its file, a part at a time."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testbed.errors import BadInput
from testbed.tables.layout import COMMENT, SEPARATORS, SPACED_COMMENT, Layout, layout_of
from testbed.tables.numbers import notation_of
from testbed.tables.table import Column, Table

MAX_BYTES = 100_000_000
MAX_COLUMNS = 25_000
_LINES_TRIED = 200
_CELLS_AT_ONCE = 100_000
_TOTALS = re.compile(
    r'(?i)\W*((grand )?totals?|sum|mean|average|min(imum)?|max(imum)?)([\s:;,|"]|$)'
)


def read_table(
    path: Path,
    named_rows: bool = False,
    one_value: bool = False,
    separators: str = SEPARATORS,
) -> Table:
    """`named_rows` says that each row begins with a name, such as a job's id, and not a value.

    `one_value` says that a row needs only one value, so the table may be a single column.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"{path}: larger than {MAX_BYTES // 10**6} MB. Use a part of it.")
        with path.open(encoding="utf-8-sig") as file:
            layout = layout_of(list(islice(file, _LINES_TRIED)), named_rows, separators, one_value)
            return _read(path, file, layout, named_rows)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Correct the path.") from None
    except (UnicodeDecodeError, csv.Error):
        raise BadInput(f"{path}: not a table of UTF-8 text. Save it as CSV in UTF-8.") from None
    except pd.errors.ParserError:
        raise BadInput(f"{path}: a quotation mark is not closed. Close or remove it.") from None


def _read(path: Path, file: TextIO, layout: Layout, named_rows: bool) -> Table:
    width = max([_width(path, file, layout.separator), *map(len, layout.header)])
    header = [row + [""] * (width - len(row)) for row in layout.header]
    columns = [Column(n + 1, [row[n] for row in header], []) for n in range(width)]
    kept, skipped = [np.zeros(0, np.int32)], dict(layout.preamble)
    comment = SPACED_COMMENT if named_rows else COMMENT
    last_named = _last_named_row(file) if named_rows else 0  # above it, `sum` is a name
    for lines, cells in _parts(file, layout, width):
        filled = cells != ""
        first = cells[np.arange(len(cells)), filled.argmax(axis=1)].tolist()
        aside = _matches(comment, first) | (_matches(_TOTALS, first) & (lines > last_named))
        for line, row in zip(lines[aside].tolist(), cells[aside].tolist(), strict=True):
            skipped[line] = " ".join(row).strip()
        if (rows := filled.any(axis=1) & ~aside).any():
            kept.append(lines[rows])
            for column, block in zip(columns, cells[rows].T, strict=True):
                column.blocks.append(normalize("NFKC", "\n".join(block.tolist())))
    columns = [c for c in columns if c.title or any(block.strip() for block in c.blocks)]
    notation = notation_of([block for c in columns for block in c.blocks], layout.separator)
    return Table(path, columns, np.concatenate(kept), skipped, notation)


def _width(path: Path, file: TextIO, separator: str) -> int:
    """The most cells that a row can have, which pandas must know beforehand."""
    file.seek(0)
    width = 1
    for number, line in enumerate(file, start=1):
        if "\0" in line:
            raise BadInput(
                f"{path}:{number}: holds the character NUL, as UTF-16 or a damaged file does. "
                "Save it as CSV in UTF-8."
            )
        width = max(width, len(line.split()) if separator == " " else line.count(separator) + 1)
        if width > MAX_COLUMNS or width * number > MAX_BYTES:
            raise BadInput(f"{path}:{number}: too many cells, with {width:,} columns. Use fewer.")
    return width


def _parts(
    file: TextIO, layout: Layout, width: int
) -> Iterator[tuple[NDArray[np.int32], NDArray[Any]]]:
    """Runs of rows below the header: the line of each, and its cells."""
    file.seek(0)
    for _ in range(line := layout.lines_above):
        file.readline()
    with pd.read_csv(
        file,
        sep=r"\s+" if layout.separator == " " else layout.separator,
        names=range(width),
        index_col=False,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        chunksize=max(100, _CELLS_AT_ONCE // width),
    ) as frames:
        for frame in frames:
            cells = frame.to_numpy().astype(np.dtypes.StringDType())
            heights = 1 + np.strings.count(cells, "\n").sum(
                axis=1
            )  # a quoted cell may have several
            lines = line + 1 + np.cumsum(heights) - heights
            line += int(heights.sum())
            yield lines.astype(np.int32), np.strings.strip(np.strings.replace(cells, "\n", " "))


def _matches(pattern: re.Pattern[str], cells: list[str]) -> NDArray[np.bool_]:
    return np.fromiter(map(bool, map(pattern.match, cells)), bool)


def _last_named_row(file: TextIO) -> int:
    file.seek(0)
    rows = ((n, line) for n, line in enumerate(file, start=1) if re.search(r"\w", line))
    return max((n for n, s in rows if not (_TOTALS.match(s) or SPACED_COMMENT.match(s))), default=0)
