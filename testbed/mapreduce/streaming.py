"""One map or reduce task of a job that is two commands, run as Hadoop Streaming runs them."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from testbed.mapreduce.context import TaskContext
from testbed.mapreduce.job import JobError
from testbed.mapreduce.shuffle import output, partitioner, read_partition, write_partitions
from testbed.mapreduce.sorter import Sorter

# One character for each byte: whatever a command prints passes unchanged, and sorts by its bytes.
BYTES = "latin-1"


class StreamingJob(NamedTuple):
    mapper: str
    reducer: str


def mapped(job: StreamingJob, task: TaskContext) -> Iterator[tuple[str, str]]:
    with open(path := os.path.join(task.folder, "lines"), "wb") as file:
        file.writelines(block for segment in task.segments for block in segment.blocks())
    return printed_pairs("mapper", job.mapper, path)


def map_keys(job: StreamingJob, task: TaskContext) -> Iterator[str]:
    return (key for key, _ in mapped(job, task))


def run_map(
    job: StreamingJob, task: TaskContext, *, partitions: int, memory: int, combine: bool
) -> None:
    if not partitions:
        write_output(task.folder, mapped(job, task))
        return
    sorter = Sorter(memory, task.folder)
    sorter.add(mapped(job, task))
    choose = partitioner(task, partitions, BYTES)
    write_partitions(sorter.groups(), task.folder, partitions, choose, BYTES)


def run_reduce(job: StreamingJob, task: TaskContext, *, memory: int) -> None:
    sorter = Sorter(memory, task.folder)
    sorter.add(read_partition(task, BYTES))
    lines = (str(each) for _, chunks in sorter.groups() for chunk in chunks for each in chunk)
    write_output(task.folder, reduced(job, lines, task.folder))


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
