"""Availability traces: rows of host, start and end, or the Failure Trace Archive's events."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from testbed.errors import BadInput
from testbed.experiment.availability import Interval
from testbed.experiment.table_files import left_out, unit_factors, until_changed
from testbed.experiment.units import DURATION
from testbed.tables import Column, Table, read_table
from testbed.tables.timestamps import AmbiguousTime, elapsed, has_timestamps
from testbed.words import count, listed

# The words by which a column's title is known.
_TITLES = {
    "host": {"host", "hostname", "hostid", "node", "machine", "name", "id"},
    "start": {"start", "begin", "from", "online"},
    "end": {"end", "stop", "finish", "to", "until", "offline"},
}
_ARCHIVE_TITLES = "node_id", "event_start_time", "event_stop_time", "event_type"
# Seconds since 1970 are between these for any date from 1973 to 2286.
_UNIX_TIMES = 1e8, 1e10


class TraceFile(NamedTuple):
    hosts: dict[str, list[Interval]]  # in order of name, and in seconds since the beginning
    is_dated: bool  # if so, it begins with its earliest row, and otherwise at 0
    warnings: list[str]


class Replay(NamedTuple):
    """The part of a trace that a group's nodes follow."""

    path: str
    hosts: dict[str, str]  # by node
    start: float  # the trace's time at the first submission

    def intervals(self, node: str) -> Iterator[Interval]:
        for start, end in read_trace(self.path).hosts[self.hosts[node]]:
            yield Interval(start - self.start, end - self.start)

    def warnings(self) -> Iterator[str]:
        trace = read_trace(self.path)
        yield from trace.warnings
        periods = np.array([each for host in self.hosts.values() for each in trace.hosts[host]])
        starts, ends = np.sort(periods, axis=0).T
        moments = np.append(np.ceil(starts), self.start)
        online = np.searchsorted(starts, moments, "right") - np.searchsorted(ends, moments, "right")
        if trace.is_dated and 2 * online[-1] < online.max():
            yield (
                f"{self.path}: {online[-1]:,} of the group's {count(len(self.hosts), 'node')} are "
                f"online at the first submission. With `start: {ceil(moments[online.argmax()])}s` "
                f"beside `trace`, {online.max():,} are."
            )


def replays(path: str, groups: Sequence[tuple[list[str], float | None]]) -> list[Replay]:
    """For the groups that share a trace, each given as its nodes and its `start`."""
    trace = read_trace(path)
    named = {node for nodes, _ in groups for node in nodes} & trace.hosts.keys()
    spare = (host for host in trace.hosts if host not in named)
    chosen = []
    for nodes, _ in groups:
        if named.isdisjoint(nodes):
            hosts = list(islice(spare, len(nodes)))
        elif absent := [node for node in nodes if node not in named]:
            fix = "Add rows, or lower `count`."
            raise BadInput(f"{path}: names some of a group, but not {listed(absent)}. {fix}")
        else:
            hosts = nodes
        if len(hosts) < len(nodes):
            raise BadInput(
                f"{path}: has {count(len(trace.hosts), 'host')} with time online, for "
                f"{sum(len(nodes) for nodes, _ in groups):,} nodes. Lower `count`."
            )
        chosen.append(dict(zip(nodes, hosts, strict=True)))
    first = min(trace.hosts[host][0].start for hosts in chosen for host in hosts.values())
    usual = first if trace.is_dated else 0
    starts = (usual if start is None else start for _, start in groups)
    return [Replay(path, hosts, start) for hosts, start in zip(chosen, starts, strict=True)]


def unused_hosts(used: Sequence[Replay]) -> Iterator[str]:
    for path in dict.fromkeys(replay.path for replay in used):
        nodes = sum(len(replay.hosts) for replay in used if replay.path == path)
        if nodes < (hosts := len(read_trace(path).hosts)):
            yield f"{path}: the run uses {nodes:,} of its {hosts:,} hosts. Raise `count` for more."


@until_changed
def read_trace(path: str) -> TraceFile:
    table = _table(Path(path))
    if not len(table):
        raise BadInput(f"{path}: has no rows. Write a host, a start and an end on each line.")
    warnings = list(left_out(table))
    titled = {
        _key(column.title).replace("end_time", "stop_time"): column for column in table.columns
    }
    if is_archive := "event_type" in titled:
        if absent := [title for title in _ARCHIVE_TITLES if title not in titled]:
            raise BadInput(f"{path}: has `event_type`, but no `{absent[0]}`. Add that column.")
        host, start, end, kind = (titled[title] for title in _ARCHIVE_TITLES)
        online = _is_available(table, kind)
        if len(set(titled.get("component_id", ()))) > 1:
            warnings.append(f"{path}: a host is taken to be online when any of its components is.")
        if len(set(titled.get("platform_id", ()))) > 1:
            raise BadInput(f"{path}: has several values of `platform_id`. Keep one platform.")
    else:
        host, start, end = _columns(table)
        online = np.ones(len(table), bool)
        if others := [
            c.title or str(c.number) for c in table.columns if c not in (host, start, end)
        ]:
            warnings.append(f"{path}: each row is a period online. Not read: {listed(others)}.")
    if "" in (names := list(host)):
        raise table.missing(names.index(""), "host")
    times = _times(table, start, end)
    is_dated = is_archive or has_timestamps(start) or times.min() >= _UNIX_TIMES[0]
    if is_dated:
        times -= times.min()
    hosts = _by_host(names, times, online)
    if never := len(set(names)) - len(hosts):
        warnings.append(f"{path}: left out for having no time online: {count(never, 'host')}.")
    return TraceFile(hosts, bool(is_dated), warnings)


def _table(path: Path) -> Table:
    """Some of the archive's files pad with both spaces and tabs, so that tabs mark no column."""
    with path.open(errors="replace") as file:
        head = file.read(10_000)
    if re.search(r"(?i)event_type\s* \s*event_start_time", head):
        return read_table(path, named_rows=True, separators=" ")
    return read_table(path, named_rows=True)


def _key(title: str) -> str:
    return "_".join(re.findall(r"[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", title).lower()))


def _columns(table: Table) -> list[Column]:
    """The host, the start and the end."""
    words = {column: set(_key(column.title).split("_")) for column in table.columns}
    found = [[c for c in table.columns if words[c] & known] for known in _TITLES.values()]
    if len(found[0]) > 1:
        found[0] = [column for column in found[0] if _key(column.title) != "id"]
    if all(len(each) == 1 for each in found) and len({each[0] for each in found}) == 3:
        return [each[0] for each in found]
    if len(table.columns) == 3 and not any(column.title for column in table.columns):
        return table.columns
    raise BadInput(f"{table.path}: the columns are not clear. Title three: host, start and end.")


def _is_available(table: Table, kind: Column) -> NDArray[np.bool_]:
    kinds = table.numbers(kind, "event_type")
    if (unknown := ~np.isin(kinds, (0, 1))).any():
        fix = "Write 1 for available, or 0 for unavailable."
        raise table.fault(unknown.argmax(), f"this event_type is not known. {fix}")
    return np.asarray(kinds == 1)


def _times(table: Table, start: Column, end: Column) -> NDArray[np.float64]:
    """A row of starts above a row of ends."""
    if has_timestamps(start):
        times = _dates(table, start, end)
    else:
        columns = {"start": start, "end": end}.items()
        times = np.array([table.numbers(c, n, unit_factors(c, DURATION, 1)) for n, c in columns])
    if (huge := np.abs(times).max(axis=0) > _UNIX_TIMES[1]).any():
        fix = "If it is not in seconds, give the unit in the title, as in `start (ms)`."
        raise table.fault(huge.argmax(), f"this time is over 300 years. {fix}")
    if (backwards := times[1] < times[0]).any():
        raise table.fault(backwards.argmax(), "the end is before the start. Correct it.")
    return times


def _dates(table: Table, start: Column, end: Column) -> NDArray[np.float64]:
    if re.match(r"\d+:", next(iter(start))):
        raise table.fault(0, "a time of day needs its date. Add it, or write a time such as 90min.")
    # As one column, so that both are read in one form and from one origin.
    both = Column(start.number, start.titles, start.blocks + end.blocks)
    try:
        return elapsed(replace(table, lines=np.tile(table.lines, 2)), [both]).reshape(2, -1)
    except AmbiguousTime as doubt:
        raise BadInput(f"{doubt} Write dates like 2025-01-31 10:00.") from None


def _by_host(
    names: list[str], times: NDArray[np.float64], online: NDArray[np.bool_]
) -> dict[str, list[Interval]]:
    hosts: defaultdict[str, list[Interval]] = defaultdict(list)
    for name, start, end, is_online in zip(names, *times.tolist(), online.tolist(), strict=True):
        if is_online and end > start:
            hosts[name].append(Interval(start, end))
    return {name: _merged(hosts[name]) for name in sorted(hosts, key=_natural_order)}


def _merged(intervals: list[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for each in sorted(intervals):
        if merged and each.start <= merged[-1].end:
            merged[-1] = Interval(merged[-1].start, max(merged[-1].end, each.end))
        else:
            merged.append(each)
    return merged


def _natural_order(name: str) -> tuple[str, str]:
    """In which pc9 comes before pc10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name
