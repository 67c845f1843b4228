"""One map or reduce task of a job that is two commands, run as Hadoop Streaming runs them."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from testbed.mapreduce.job import JobError
from testbed.mapreduce.shuffle import output, read_partition, write_partitions
from testbed.mapreduce.sorter import Sorter

# One character for each byte: whatever a command prints passes unchanged, and sorts by its bytes.
BYTES = "latin-1"


class StreamingJob(NamedTuple):
    mapper: str
    reducer: str


def run_map(job: StreamingJob, folder: str, *, partitions: int, memory: int, combine: bool) -> None:
    mapped = printed_pairs("mapper", job.mapper, os.path.join(folder, "in_0"))
    if not partitions:
        write_output(folder, mapped)
        return
    sorter = Sorter(memory, folder)
    sorter.add(mapped)
    write_partitions(sorter.groups(), folder, partitions, BYTES)


def run_reduce(job: StreamingJob, folder: str, *, memory: int) -> None:
    sorter = Sorter(memory, folder)
    sorter.add(read_partition(folder, BYTES))
    lines = (str(each) for _, chunks in sorter.groups() for chunk in chunks for each in chunk)
    write_output(folder, reduced(job, lines, folder))


def reduced(job: StreamingJob, lines: Iterable[str], folder: str) -> Iterator[tuple[str, str]]:
    # Through a file, since a reducer may stop reading, or print while we still write.
    with open(path := os.path.join(folder, "sorted"), "w", encoding=BYTES, newline="\n") as file:
        file.writelines(lines)
    return printed_pairs("reducer", job.reducer, path)


def printed_pairs(role: str, command: str, input_path: str) -> Iterator[tuple[str, str]]:
    """A line's key is what stands before its first tab, or all of it."""
    with open(input_path, "rb") as stdin:
        process = subprocess.Popen(command, shell=True, stdin=stdin, stdout=subprocess.PIPE)
    for line in process.stdout or ():
        key, _, value = line.decode(BYTES).removesuffix("\n").partition("\t")
        yield key, value
    if status := process.wait():
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        shipped = ", ".join(sorted(os.listdir())[:10]) or "none"
        raise JobError(f"The {role} `{command}` {ending}. Its `workload.files`: {shipped}.")


def write_output(folder: str, results: Iterable[tuple[str, str]]) -> None:
    with output(folder, encoding=BYTES) as file:
        file.writelines(f"{key}\t{value}\n" for key, value in results)
