"""A task's files: `in_0`, `in_1`… in a folder become `out_0`, `out_1`… there.

Between the stages a pair is the line `key<TAB>value`, so word count sends the paper's "word 1".
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, takewhile
from typing import TextIO
from zlib import crc32

from testbed.mapreduce.job import check_key
from testbed.mapreduce.sorter import Groups

_BLOCK = 1 << 16
# A line, its exact repeats (eight at a time, which is quicker), and further lines of its key.
_LINES_OF_ONE_KEY = re.compile(r"((([^\t]*)\t.*\n)(?:\2\2\2\2\2\2\2\2)*(?:\3\t.*\n)*)")


def partition(key: bytes, partitions: int) -> int:
    """The reduce that a key goes to. Python's own `hash` differs between processes."""
    return crc32(key) % partitions


def inputs(folder: str) -> Iterator[str]:
    return takewhile(os.path.exists, (os.path.join(folder, f"in_{n}") for n in count()))


def blocks(folder: str, encoding: str = "utf-8") -> Iterator[str]:
    """The task's input, in stretches of whole lines."""
    for path in inputs(folder):
        with open(path, "rb") as file:
            while block := file.read(_BLOCK) + file.readline():
                yield block.decode(encoding)


def output(folder: str, number: int = 0, encoding: str = "utf-8") -> TextIO:
    return open(os.path.join(folder, f"out_{number}"), "w", encoding=encoding, newline="\n")


def write_partitions(groups: Groups, folder: str, partitions: int, encoding: str = "utf-8") -> None:
    with ExitStack() as stack:
        writes = [stack.enter_context(output(folder, n, encoding)).write for n in range(partitions)]
        for key, chunks in groups:
            write = writes[partition(check_key(key).encode(encoding), partitions)]
            for chunk in chunks:
                if chunk.count(chunk[0]) == len(chunk):  # as in every job that counts
                    write(f"{key}\t{chunk[0]}\n" * len(chunk))
                else:
                    write("".join([f"{key}\t{value}\n" for value in chunk]))


def read_partition(folder: str, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """A reduce's input as keys, each with some of its lines: one at a time would be slow."""
    for block in blocks(folder, encoding):
        for lines, _, key in _LINES_OF_ONE_KEY.findall(block):
            yield key, lines
