"""Dates and times of day in a table's cells, as seconds."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testbed.errors import BadInput
from testbed.tables.layout import TIMESTAMP
from testbed.tables.table import Column, Table

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
_DAY = 86_400
_AT_ONCE = 20_000
_CLOCKS = "%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M:%S.%f %p", "%I:%M %p"
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_ISO = "ISO8601"
# Each form of date, and the order that it stands for if another form can look the same.
_DATES = {
    **dict.fromkeys([_ISO, "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y"], ""),
    **dict.fromkeys(["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", ""], ""),
    **dict.fromkeys(["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y", "%d-%m-%y"], DAY_FIRST),
    **dict.fromkeys(["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y", "%m-%d-%y"], MONTH_FIRST),
}


class AmbiguousTime(BadInput):
    """The caller knows how its user can choose, and adds that to the message."""

    def __init__(self, fault: BadInput, choices: Sequence[str]) -> None:
        super().__init__(str(fault))
        self.choices = choices


def has_timestamps(column: Column) -> bool:
    return any(map(TIMESTAMP.match, islice(column, 10)))


def elapsed(table: Table, columns: Sequence[Column], choice: str = "") -> NDArray[np.float64]:
    """Seconds since the first row. The date and the time of day may have a column each.

    `choice` is one of those that `AmbiguousTime` offers.
    """
    readings = [each - each[0] for each in _readings(table, columns, choice)]
    return _agreed(table, columns, readings)


def moments(table: Table, columns: Sequence[Column], choice: str = "") -> NDArray[np.float64]:
    """The same, but since 1970 if the cells have dates."""
    return _agreed(table, columns, _readings(table, columns, choice))


def _agreed(
    table: Table, columns: Sequence[Column], readings: list[NDArray[np.float64]]
) -> NDArray[np.float64]:
    if not np.allclose(readings[0], readings[-1], rtol=0, atol=1e-3):
        first = " ".join(next(iter(column)) for column in columns).strip()
        doubt = f"the date {first!r} could have the day or the month first."
        raise AmbiguousTime(table.fault(0, doubt), [DAY_FIRST, MONTH_FIRST])
    return np.asarray(np.round(readings[0], 6))


def _readings(table: Table, columns: Sequence[Column], choice: str) -> list[NDArray[np.float64]]:
    """The seconds under each form that fits every row."""

    def cells() -> Iterator[str]:
        return (" ".join(parts).strip() for parts in zip(*columns, strict=True))

    first = next(cells())
    if re.fullmatch(r"\d+:\d\d(:\d\d)?([.,]\d+)?", first):
        readings = [_clock(table, cells(), first, choice)]
    else:
        orders = {choice, ""} if choice in (DAY_FIRST, MONTH_FIRST) else set(_DATES.values())
        forms = [form for form, order in _DATES.items() if order in orders]
        fitting = [form for form in forms if np.isfinite(_moments([first], form)[0])]
        # pandas takes more for ISO 8601 than is, so a form that fits beside it adds nothing.
        fitting = [_ISO] if _ISO in fitting else fitting
        readings = [_moments(cells(), form) for form in fitting] or [np.array([np.nan])]
        if fitting == [""]:
            readings = [_past_midnight(readings[0], _DAY)]
    whole = [each for each in readings if np.isfinite(each).all()]
    if not whole:
        row = max(int(np.isnan(each).argmax()) for each in readings)
        if not (cell := next(islice(cells(), row, None))):
            raise table.missing(row, "time")
        fix = "Write every time in one form, such as 2025-01-31 10:00:00."
        raise table.fault(row, f"the time {cell[:40]!r} cannot be read. {fix}")
    return whole


def _moments(cells: Iterable[str], date: str) -> NDArray[np.float64]:
    """Seconds since 1970, or NaN. A time with no zone is taken as UTC."""
    forms = [date] if date == _ISO else [f"{date} {clock}".strip() for clock in (*_CLOCKS, "")]
    parts, remaining = [], iter(cells)
    while part := [_tidy(cell) for cell in islice(remaining, _AT_ONCE)]:
        texts, seconds = pd.Series(part, dtype=object), np.full(len(part), np.nan)
        # Only what looks like a date: pandas would also read a bare year, or the word "now".
        unread = texts.str.match(TIMESTAMP).to_numpy(bool)
        for form in filter(None, forms):
            if (unread := unread & np.isnan(seconds)).any():
                moments = pd.to_datetime(texts[unread], format=form, errors="coerce", utc=True)
                seconds[unread] = (moments - _EPOCH).dt.total_seconds()
        parts.append(seconds)
    return np.concatenate(parts)


def _tidy(cell: str) -> str:
    return re.sub(r"(?<=:\d\d),(?=\d)", ".", cell.removesuffix(" UTC"))


def _clock(table: Table, cells: Iterable[str], first: str, choice: str) -> NDArray[np.float64]:
    """A time of day, or a stopwatch's reading, whose first field may be as large as it likes."""
    has_hours = first.count(":") == 2
    if not has_hours and choice not in ("h", "min") and first[-3] == ":":
        doubt = f"the time {first!r} could be hours and minutes, or minutes and seconds."
        raise AmbiguousTime(table.fault(0, doubt), ["h", "min"])
    lead = 3600 if has_hours or choice == "h" else 60
    form = re.compile(r"(\d+):([0-5]\d" + r"):([0-5]\d" * has_hours + r"(?:\.\d+)?)")

    def seconds(cell: str) -> float:
        found = form.fullmatch(cell.replace(",", "."))
        fields = found.groups() if found else ["nan"]
        return sum(float(field) * lead / 60.0**n for n, field in enumerate(fields))

    return _past_midnight(np.fromiter(map(seconds, cells), float), _DAY if lead == 3600 else 3600)


def _past_midnight(seconds: NDArray[np.float64], period: int) -> NDArray[np.float64]:
    """A clock that goes back by most of its period has gone round."""
    went_round = np.diff(seconds, prepend=seconds[0]) < -0.75 * period
    return seconds + period * np.cumsum(went_round)
