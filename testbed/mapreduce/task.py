"""One map or reduce task: `in_0`, `in_1`… in a folder become `out_0`, `out_1`… there.

Between the stages a pair is the line `key<TAB>JSON`, so word count sends the paper's "word 1".
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, count, starmap, takewhile
from typing import Any
from zlib import crc32

from testbed.mapreduce.job import (
    Job,
    JobError,
    Pair,
    Reducer,
    check_key,
    encode,
    output_line,
    pairs,
)
from testbed.mapreduce.sorting import Chunk, Encoded, Sorter


def partition(key: str, partitions: int) -> int:
    """The reduce that a key goes to. Python's own `hash` differs between processes."""
    return crc32(key.encode()) % partitions


def records(paths: Iterable[str]) -> Iterator[str]:
    """The lines of input text, without their line ends."""
    for path in paths:
        with open(path, encoding="utf-8-sig") as lines:
            for line in lines:
                yield line.removesuffix("\n")


def run_map(job: Job, folder: str, *, partitions: int, memory: int, combine: bool) -> None:
    mapped = pairs(map(job.map, records(_inputs(folder))), "map")
    if not partitions:  # with no reduces, this is the job's output
        _write_output(folder, mapped)
        return
    sorter = Sorter(memory, folder)
    sorter.add(_encoded(mapped))
    with ExitStack() as stack:
        outputs = [stack.enter_context(_output(folder, number)) for number in range(partitions)]
        for key, chunks in sorter.groups():
            if combine and job.combine:
                chunks = _combined(job.combine, key, chunks)
            output, separator = outputs[partition(check_key(key), partitions)], f"\n{key}\t"
            for chunk in chunks:
                output.write(f"{key}\t{separator.join(map(str, chunk))}\n")


def run_reduce(job: Job, folder: str, *, memory: int) -> None:
    sorter = Sorter(memory, folder)
    sorter.add(_map_outputs(_inputs(folder)))
    results = (job.reduce(key, _decoded(chunks)) for key, chunks in sorter.groups())
    _write_output(folder, pairs(results, "reduce"))


def _write_output(folder: str, results: Iterable[Pair]) -> None:
    with _output(folder, 0) as output:
        output.writelines(starmap(output_line, results))


def _inputs(folder: str) -> Iterator[str]:
    return takewhile(os.path.exists, (os.path.join(folder, f"in_{n}") for n in count()))


def _output(folder: str, number: int) -> Any:
    return open(os.path.join(folder, f"out_{number}"), "w", encoding="utf-8", newline="\n")


def _map_outputs(paths: Iterable[str]) -> Iterator[tuple[str, Encoded]]:
    for path in paths:
        with open(path, encoding="utf-8", newline="\n") as lines:
            for line in lines:
                key, _, value = line.partition("\t")
                yield key, value[:-1]


def _combined(combine: Reducer, key: str, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    for new_key, value in _encoded(pairs([combine(key, _decoded(chunks))], "combine")):
        if new_key != key:
            raise JobError(f"combine turned the key {key!r} into {new_key!r}. Keep the key.")
        yield [value]


def _encoded(stream: Iterable[Pair]) -> Iterator[tuple[str, Encoded]]:
    for pair in stream:
        yield pair if type(pair[1]) is int else (pair[0], encode(pair[1]))


def _decoded(chunks: Iterator[Chunk]) -> Iterator[Any]:
    return chain.from_iterable(json.loads(f"[{','.join(map(str, chunk))}]") for chunk in chunks)
