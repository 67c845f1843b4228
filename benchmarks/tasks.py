"""Word count's speed beside mrjob's inline runner, and a task's memory as its input grows.

Both count the same generated text in ten splits, one task after another on one core. We have two
reduces, and mrjob chooses its own. The time is CPU time, and ours includes splitting and a new
process for each task. Needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from testbed.experiment.units import SIZE
from testbed.experiment.workload import Job
from testbed.mapreduce.program import TASK_ENVIRONMENT, build_program, run_program, stderr_of
from testbed.mapreduce.splits import generate_text, join, split
from testbed.workload.costs import children_seconds
from testbed.workload.job_package import pack

SPLITS, REDUCES, SPILL_LIMIT = 10, 2, 4_000_000
JOB = Job(input="unused", time_limit="1h")
MRJOB = """
from mrjob.job import MRJob

class WordCount(MRJob):
    def mapper(self, _, line):
        for word in line.split():
            yield word, 1

    def reducer(self, word, counts):
        yield word, sum(counts)

    {combiner}

WordCount.run()
"""
# A child's peak starts from its parent's, so a small parent stands between us and the task.
PEAK = (
    "import os, sys; pid = os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, sys.argv[1]]);"
    "_, status, usage = os.wait4(pid, 0); print(usage.ru_maxrss); sys.exit(bool(status))"
)


def write_program(folder, stage, **options):
    (folder / stage).write_bytes(build_program(pack(JOB).steps[0].package, stage, **options))
    return folder / stage


def task_folder(parent, name, inputs):
    (folder := parent / name).mkdir()
    for number, path in enumerate(inputs):
        (folder / f"in_{number}").hardlink_to(path)
    return folder


def ours(text, folder, combine):
    def task(program, name, inputs):
        if run_program(program, slot := task_folder(folder, name, inputs)):
            sys.exit(stderr_of(slot))
        return slot

    join([text], "utf-8", folder / "text")
    split([folder / "text"], pieces := [folder / f"split{n}" for n in range(SPLITS)])
    mapper = write_program(folder, "map", partitions=REDUCES, memory=JOB.memory, combine=combine)
    reducer = write_program(folder, "reduce", memory=JOB.memory)
    maps = [task(mapper, f"map{n}", [piece]) for n, piece in enumerate(pieces)]
    return [
        task(reducer, f"reduce{n}", [each / f"out_{n}" for each in maps]) / "out_0"
        for n in range(REDUCES)
    ]


def mrjob(text, folder, combine):
    script = folder / "count.py"
    script.write_text(MRJOB.format(combiner="combiner = reducer" * combine))
    options = "--runner=inline", "--no-conf", "--quiet", f"--local-tmp-dir={folder}"
    # It cuts its input into twice as many splits as it is told there are cores.
    command = [sys.executable, script, *options, f"--num-cores={SPLITS // 2}", text]
    with (folder / "output").open("wb") as output:
        subprocess.run(command, stdout=output, check=True)
    return [folder / "output"]


def timed(runner, text, combine):
    with TemporaryDirectory(dir=text.parent) as folder:
        start = time.process_time() + children_seconds()
        parts = runner(text, Path(folder), combine)
        seconds = time.process_time() + children_seconds() - start
        lines = [line.split("\t") for part in parts for line in part.read_text().splitlines()]
    return seconds, {json.loads(word) if runner is mrjob else word: n for word, n in lines}


def speed_row(text, combine, repeats):
    times = {mrjob: [], ours: []}
    for _ in range(repeats):  # in turn, so that a slow spell of the machine hits both
        counts = []
        for runner in times:
            seconds, words = timed(runner, text, combine)
            times[runner].append(seconds)
            counts.append(words)
        if counts[0] != counts[1]:
            sys.exit("The two word counts differ.")
    theirs, own = map(median, times.values())
    return (
        f"| Word count of {SIZE.format(text.stat().st_size)} in ten splits on one core, "
        f"{'with' if combine else 'without'} a combiner | mrjob's inline runner: {theirs:.1f} s "
        f"| {own:.2f} s: {theirs / own:.1f} times as fast | 8 times as fast |"
    )


def peaks(size):
    """MiB at most in one map of this much text, and in the reduce of all that it gives."""
    found = []
    with TemporaryDirectory() as name:
        folder = Path(name)
        generate_text(data := folder / "text", size, Random(1))
        for stage, options in ("map", {"partitions": 1, "combine": False}), ("reduce", {}):
            program = write_program(folder, stage, memory=SPILL_LIMIT, **options)
            slot = task_folder(folder, f"{stage}-slot", [data])
            command = [sys.executable, "-S", "-c", PEAK, program]
            found.append(int(subprocess.check_output(command, cwd=slot, env=TASK_ENVIRONMENT)))
            data = slot / "out_0"
    return "map {:.1f} MiB, reduce {:.1f} MiB".format(*(kib / 1024 for kib in found))


def memory_row(size):
    return (
        f"| A task's memory at ten times the input, with a spill limit of "
        f"{SIZE.format(SPILL_LIMIT)} | At {SIZE.format(size // 10)}: {peaks(size // 10)} "
        f"| At {SIZE.format(size)}: {peaks(size)} | No growth past the spill limit |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="100MB", type=lambda text: round(SIZE.parse(text)))
    parser.add_argument("--repeats", default=3, type=int)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with TemporaryDirectory() as name:
        generate_text(text := Path(name, "text"), arguments.size, Random(1))
        for combine in True, False:
            print(speed_row(text, combine, arguments.repeats), flush=True)
    print(memory_row(arguments.size))
