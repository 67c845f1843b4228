"""The reference: a job run the obvious way, in one process, on the unsplit input.

It uses no splitting, partitioning, combiner or spilling, so a fault in any of those shows.
Run as `python -m testbed.mapreduce.sequential JOB OUTPUT`, with `[input paths, has reduces]` as
JSON on standard input.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from testbed.mapreduce.job import Job, encode, output_line, pairs, run_job_file
from testbed.mapreduce.task import records


def run_sequentially(job: Job, inputs: Iterable[str], reduces: bool) -> Iterator[str]:
    mapped = pairs(map(job.map, records(inputs)), "map")
    if not reduces:
        return (output_line(key, value) for key, value in mapped)
    groups: defaultdict[str, list[Any]] = defaultdict(list)
    for key, value in mapped:
        # Reducers see values as JSON gives them back: a tuple arrives as a list.
        groups[key].append(value if type(value) is int else json.loads(encode(value)))
    results = (job.reduce(key, iter(groups[key])) for key in sorted(groups))
    return (output_line(key, value) for key, value in pairs(results, "reduce"))


if __name__ == "__main__":
    job_file, arguments = Path(sys.argv[1]), json.load(sys.stdin)
    with open(sys.argv[2], "w", encoding="utf-8", newline="\n") as output:
        run_job_file(
            job_file.name,
            job_file.read_bytes(),
            lambda job: output.writelines(run_sequentially(job, *arguments)),
        )
