"""A streaming job's commands: what each is given, and how the lines that it prints are read."""

import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from testbed.mapreduce.context import Segment, TaskContext
from testbed.mapreduce.job import JobError
from testbed.mapreduce.shuffle import output, partition
from testbed.mapreduce.streaming import whole_files
from testbed.mapreduce.streaming.key_fields import KeySpec, java_hash, selected

# One character for each byte: whatever a command prints passes unchanged, and sorts by its bytes.
BYTES = "latin-1"

Pairs = Iterator[tuple[str, str]]
Cut = tuple[str, int]  # a separator, and how many fields make the key


class StreamingJob(NamedTuple):
    """Plain values only, since it travels as source code."""

    mapper: str
    combiner: str
    reducer: str
    environment: dict[str, str]
    map_cut: Cut
    reduce_cut: Cut
    reduce_separator: str  # between the key and the value that a reducer reads
    output_separator: str
    key_separator: str  # between the fields that the comparator and the partitioner count
    comparator: tuple[KeySpec, ...]
    partitioner: tuple[KeySpec, ...]
    hash_start: int
    exit_is_failure: bool
    verbatim: bool = False  # as in mrjob's runner, a line with no separator is not given one
    whole_files: bool = False  # for mrjob's `mapper_raw`
    cmdenv: tuple[tuple[str, str], ...] = ()  # mrjob's, which override all other variables


def mapped(job: StreamingJob, task: TaskContext) -> Pairs:
    """The mapper runs once for each input file, since Hadoop never mixes files in a split."""
    # The first map runs even with no input, for a mapper that makes up its own lines.
    nothing = [] if task.position or job.whole_files else [Segment("", os.devnull, 0, 0)]
    for segment in task.segments or nothing:
        settings = _settings("m", task.position) | {
            "mapreduce_map_input_file": segment.source,
            "map_input_file": segment.source,
        }
        if job.whole_files:
            path = whole_files.restore(segment, task.folder)
            arguments = [path, segment.source]
            lines = _printed(job, "mapper", os.devnull, settings, arguments)
        else:
            lines = _printed(job, "mapper", _split(segment, task.folder), settings)
        yield from _cut(job, lines, job.map_cut)


def combined(job: StreamingJob, task: TaskContext, pairs: Pairs) -> Pairs:
    # Hadoop cuts a combiner's lines as a reducer's, which shortens a key of several fields.
    alike = job.map_cut[0] == job.reduce_separator == job.reduce_cut[0]
    lines = _fed(job, "combiner", task.folder, pairs, _settings("m", task.position))
    return _cut(job, lines, job.map_cut if alike else job.reduce_cut)


def reduced(job: StreamingJob, folder: str, position: int, pairs: Pairs) -> Pairs:
    return _cut(job, _fed(job, "reducer", folder, pairs, _settings("r", position)), job.reduce_cut)


def write_output(job: StreamingJob, task: TaskContext, pairs: Pairs) -> None:
    separator = "" if job.verbatim else job.output_separator
    with output(task.folder, encoding=BYTES) as file:
        file.writelines(f"{key}{separator}{value}\n" for key, value in pairs)


def partitioner(job: StreamingJob, partitions: int) -> Callable[[str], int]:
    def by_fields(key: str) -> int:
        stretches = selected(key, job.key_separator, job.partitioner)
        return java_hash("".join(filter(None, stretches)), job.hash_start) % partitions

    return by_fields if job.partitioner else lambda key: partition(key.encode(BYTES), partitions)


def _settings(kind: str, position: int) -> dict[str, str]:
    """A task's own settings, under their new and old names. All its replicas see the same."""
    name = f"0_0001_{kind}_{position:06}"
    settings = {
        ("mapreduce_job_id", "mapred_job_id"): "job_0_0001",
        ("mapreduce_task_id", "mapred_tip_id"): f"task_{name}",
        ("mapreduce_task_attempt_id", "mapred_task_id"): f"attempt_{name}_0",
        ("mapreduce_task_partition", "mapred_task_partition"): str(position),
        ("mapreduce_task_ismap", "mapred_task_is_map"): str(kind == "m").lower(),
    }
    return {name: value for names, value in settings.items() for name in names}


def _split(segment: Segment, folder: str) -> str:
    """A file that holds just this segment."""
    if segment.end - segment.start == os.path.getsize(segment.path):
        return segment.path
    with open(os.path.join(folder, "split"), "wb") as split:
        split.writelines(segment.blocks())
    return split.name


def _fed(
    job: StreamingJob, role: str, folder: str, pairs: Pairs, settings: dict[str, str]
) -> Iterator[str]:
    # Through a file, since a command may stop reading, or print while we still write.
    path = os.path.join(folder, "sorted")
    separator = "" if job.verbatim else job.reduce_separator
    with open(path, "w", encoding=BYTES, newline="\n") as file:
        file.writelines(f"{key}{separator}{value}\n" for key, value in pairs)
    if os.path.getsize(path):  # Hadoop discards what is printed for an empty partition
        yield from _printed(job, role, path, settings)


def _printed(
    job: StreamingJob, role: str, path: str, settings: dict[str, str], arguments: Iterable[str] = ()
) -> Iterator[str]:
    command = getattr(job, role)
    # The job's `parameters` are in `os.environ`, and override its options, as `-cmdenv` does.
    environment = job.environment | settings | dict(os.environ) | dict(job.cmdenv)
    environment["PATH"] = os.getcwd() + os.pathsep + environment["PATH"]
    with open(path, "rb") as stdin:
        process = subprocess.Popen(
            [command, "sh", *arguments],
            shell=True,
            stdin=stdin,
            stdout=subprocess.PIPE,
            env=environment,
        )
    end = "" if job.verbatim else "\r"
    for line in process.stdout or ():
        yield line.decode(BYTES).removesuffix("\n").removesuffix(end)
    status = process.wait()
    # Hadoop too fails a command that it cannot start, whatever the job's settings.
    if status and (job.exit_is_failure or status in (126, 127)):
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        shipped = ", ".join(sorted(os.listdir())[:10]) or "none"
        raise JobError(f"The {role} `{command}` {ending}. Its `workload.files`: {shipped}.")


def _cut(job: StreamingJob, lines: Iterable[str], cut: Cut) -> Pairs:
    """A line with too few separators is all key. A verbatim value keeps its separator."""
    separator, fields = cut
    gap = 0 if job.verbatim else len(separator)
    for line in lines:
        parts = line.split(separator, fields)
        if len(parts) > fields:
            end = len(line) - len(parts[-1]) - len(separator)
            yield line[:end], line[end + gap :]
        else:
            yield line, ""
