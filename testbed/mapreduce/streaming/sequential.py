"""The reference for a streaming job: each file whole, with no combiner, and sorted by SQLite."""

import os
import re
import sqlite3
from decimal import Decimal
from functools import lru_cache

from testbed.mapreduce.context import TaskContext
from testbed.mapreduce.streaming.commands import (
    Pairs,
    StreamingJob,
    mapped,
    partitioner,
    reduced,
    write_output,
)
from testbed.mapreduce.streaming.key_fields import selected


def run_reference(
    job: StreamingJob, task: TaskContext, *, reduces: int, by_range: bool = False
) -> None:
    pairs = mapped(job, task)
    if reduces:
        pairs = _of_reducers(job, task, pairs, 1 if by_range else reduces)
    write_output(job, task, pairs)


def _of_reducers(job: StreamingJob, task: TaskContext, pairs: Pairs, reduces: int) -> Pairs:
    fields = [f"field_{number}" for number in range(len(job.comparator))]
    order = [
        f"{field} {'COLLATE number' * numeric} {'DESC' * reverse}"
        for field, (*_, numeric, reverse) in zip(fields, job.comparator, strict=True)
    ]
    database = sqlite3.connect(os.path.join(task.folder, "pairs.sqlite"))
    database.create_collation("number", _compare_numbers)
    database.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
        f"CREATE TABLE pair (part, key, value {''.join(f', {field}' for field in fields)})"
    )
    part = partitioner(job, reduces)
    rows = (
        (part(key), key, value, *(fields and selected(key, job.key_separator, job.comparator)))
        for key, value in pairs
    )
    database.executemany(f"INSERT INTO pair VALUES (?, ?, ?{', ?' * len(fields)})", rows)
    database.execute("CREATE INDEX by_part ON pair (part)")
    query = (
        f"SELECT key, value FROM pair WHERE part = ? ORDER BY {', '.join(order) or 'key'}, rowid"
    )
    # A reducer sees a whole partition, and may print a total for it, as `wc` does.
    for number in range(reduces):
        yield from reduced(job, task.folder, number, database.execute(query, [number]))


def _compare_numbers(a: str, b: str) -> int:
    return int(_number(a).compare(_number(b)))


@lru_cache(maxsize=4096)
def _number(text: str) -> Decimal:
    found = re.match(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)", text)
    return Decimal(found[0] if found else 0)
