"""Which column of a meter file is taken as what. A doubt is an error that `--column` settles."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from unicodedata import normalize

import numpy as np

from testbed.errors import BadInput, suggest
from testbed.power.meter_channels import SKIP, Channel, in_use, nodes_of
from testbed.power.meter_units import (
    CURRENT,
    OTHER,
    POWER,
    TIME,
    VOLTAGE,
    cell_unit,
    header_unit,
    quantity_named,
    unit_named,
    units_remarked,
    words_of,
)
from testbed.tables import Column, Table
from testbed.tables.timestamps import DAY_FIRST, MONTH_FIRST, has_timestamps

_ROW_NUMBER = re.compile(
    r"(?i)((id|idx|index|scan|sample|row|record|seq|count|no|nr|num|number|#)[ _.]?)+|unnamed: 0"
)
_SYMBOLS = {"I": CURRENT, "P": POWER, "U": VOLTAGE, "V": VOLTAGE}
_SUMMARIES = {"total", "sum", "sigma", "σ", "mean", "avg", "average", "min", "max", "peak"}  # noqa: RUF001


def channels_of(table: Table, choices: Iterable[str]) -> list[Channel]:
    header = list(zip(*(column.titles for column in table.columns), strict=True))
    channels = [_as_stated(table, column, header) for column in table.columns]
    _find_the_time(channels)
    _read_symbols(nodes_of(channels))
    _leave_out_summaries(nodes_of(channels))
    for choice in choices:
        _choose(channels, choice)
    _require_titles(table, channels)
    _settle_the_time(table, channels)
    _require_clear_nodes(table, channels)
    return channels


def _as_stated(table: Table, column: Column, header: Sequence[Sequence[str]]) -> Channel:
    if has_timestamps(column):
        return Channel(table, column, TIME)
    unit, named = header_unit(column, header) or cell_unit(column), quantity_named(column.title)
    if unit and unit.symbol == "min" and named not in (TIME, None):  # as in `Power min`
        unit = None
    channel = Channel(table, column, unit.quantity if unit else named or CURRENT, unit)
    if channel.quantity == OTHER:
        channel.left_out = "another quantity"
    elif not (unit or named) and not column.has_numbers():
        channel.left_out = "no numbers"
    elif not unit and _ROW_NUMBER.fullmatch(column.title) and all(map(str.isdecimal, column)):
        channel.left_out = "row numbers"
    return channel


def _find_the_time(channels: Sequence[Channel]) -> None:
    """It is the first column, unless another says that it is."""
    first = channels[0]
    if first.quantity != CURRENT or first.unit or first.left_out:
        return
    if not in_use(channels, TIME):
        first.quantity = TIME
    elif first.column.titles and not first.column.title:  # as pandas and R write them
        first.left_out = "row numbers"


def _read_symbols(nodes: Sequence[Channel]) -> None:
    """Titles such as U1 and I1 are symbols if they all are, and otherwise names."""
    symbols = [_SYMBOLS.keys() & words_of(node.column.title) for node in nodes]
    if all(len(each) == 1 for each in symbols) and {"I"} in symbols:
        for node, (symbol,) in zip(nodes, symbols, strict=True):
            node.quantity = node.quantity if node.unit else _SYMBOLS[symbol]


def _leave_out_summaries(nodes: Sequence[Channel]) -> None:
    """A word that every title has, as in `Average 1`, does not set a column apart."""
    found = [_SUMMARIES & {word.lower() for word in words_of(node.name)} for node in nodes]
    shared = _SUMMARIES.intersection(*found)
    for node, own in zip(nodes, found, strict=True):
        if words := own - shared:
            node.left_out = f"a {'total' if words & {'total', 'sum'} else 'summary'}"


def _choose(channels: Sequence[Channel], choice: str) -> None:
    key, _, meaning = (part.strip() for part in normalize("NFKC", choice).rpartition("="))
    unit, key = unit_named(meaning), key.lower()
    meaning = unit.symbol if unit else meaning.lower()
    is_known = unit.quantity != OTHER if unit else meaning in (SKIP, TIME, DAY_FIRST, MONTH_FIRST)
    if not key or not is_known:
        raise BadInput(
            f"--column {choice}: write TITLE=MEANING, where the meaning is a unit such as mA, W, V "
            f"or ms, or else {TIME}, {DAY_FIRST}, {MONTH_FIRST} or {SKIP}."
        )
    # A pattern does not make a node of the time, or of a column that is left out.
    open_to_patterns = channels if meaning == SKIP else nodes_of(channels)
    pattern = key.replace("[", "[[]")
    named = [c for c in channels if key in map(str.lower, [c.name, *c.column.titles])]
    named = named or [each for each in channels if key == str(each.column.number)]
    chosen = named or [c for c in open_to_patterns if fnmatchcase(c.name.lower(), pattern)]
    if not chosen:
        fix = suggest(key, (each.name for each in channels))
        raise BadInput(f"--column {choice}: {channels[0].table.path} has no such column. {fix}")
    for each in chosen:
        each.choice, each.left_out = meaning, "as asked" if meaning == SKIP else ""
        each.is_named |= bool(named)
        if meaning != SKIP:
            kept = each.unit if each.quantity == TIME else None
            each.quantity, each.unit = (unit.quantity, unit) if unit else (TIME, kept)


def _require_titles(table: Table, channels: Sequence[Channel]) -> None:
    """Numbers beyond the header come from a damaged row, or from commas that serve twice."""
    titled = max((each.number for each in table.columns if each.title), default=0)
    for node in nodes_of(channels):
        if 0 < titled < node.column.number and not node.is_named:
            row = next(row for row, cell in enumerate(node.column) if cell)
            fix = f"Correct the row or the header, or add {node.flags('A', SKIP)}."
            raise table.fault(row, f"has more than the header's {titled} columns. {fix}")


def _settle_the_time(table: Table, channels: Sequence[Channel]) -> None:
    """Leaves one column of time in use, or a date and a time of day."""
    times = in_use(channels, TIME)
    if not times:
        fix = f"Name it with --column TITLE=s, such as {channels[0].flags('s')}."
        raise BadInput(f"{table.path}: no column is the time. {fix}")
    stamped = [each for each in times if has_timestamps(each.column)]
    chosen = [each for each in times if each.choice]
    colons = [":" in next(iter(each.column)) for each in stamped]
    if sorted(colons) == [False, True] and set(chosen) <= set(stamped):
        used = stamped
    else:
        # A timestamp may be rounded to the second, where the elapsed time beside it is exact.
        titled = [each for each in times if quantity_named(each.column.title) == TIME]
        exact = [each for each in titled if each.unit and each not in stamped]
        used = chosen or exact[:1] or stamped or titled or times
        if len(used) > 1:
            raise used[1].doubt(f"and {used[0].name!r} could each be the time", SKIP, "A")
    for each in times:
        if each in used:
            continue
        if each not in stamped and not _rises(each):
            raise each.doubt("could be a time or a node", "A", SKIP)
        each.left_out = "another time"


def _rises(channel: Channel) -> bool:
    steps = np.diff(channel.values())
    return bool(steps.any() and (steps >= 0).all())


def _require_clear_nodes(table: Table, channels: Sequence[Channel]) -> None:
    nodes = nodes_of(channels)
    currents, powers = in_use(nodes, CURRENT), in_use(nodes, POWER)
    for node in nodes:
        if not node.choice and "MW" in [*words_of(node.name), *node.column.units()]:
            raise node.doubt("could be in milliwatts or megawatts", "mW", SKIP)
    # A column that says nothing is in amperes, unless the rest of the file suggests otherwise.
    silent = [node for node in nodes if not node.unit]
    stated = {node.unit for node in nodes if node.unit}
    remarked = units_remarked(table.skipped.values())
    hints = stated | {each.unit for each in channels if each.left_out == "a total" and each.unit}
    hints |= {unit for unit in remarked if unit.quantity in (CURRENT, POWER)}
    is_odd_one = 2 * len(silent) < len(nodes) and any(n.unit and not n.choice for n in nodes)
    for node in silent:
        if other := sorted(hints - {node.unit_taken}) or (sorted(stated) if is_odd_one else []):
            symbol = other[0].symbol
            problem = f"has no unit, and the file also speaks of {symbol}"
            everywhere = f"For every node, add --column '*={symbol}'."
            raise BadInput(f"{node.doubt(problem, symbol, SKIP)} {everywhere}")
    if all(any(not node.choice for node in kind) for kind in (currents, powers)):
        raise BadInput(
            f"{table.path}: {currents[0].name!r} is a current and {powers[0].name!r} is a power, "
            "so a node may be counted twice. Leave out one kind, as with "
            f"{currents[0].flags(SKIP)}, or confirm it, as with "
            f"{currents[0].flags(currents[0].unit_taken.symbol)}. "
            "In a title, * stands for any text."
        )
