"""What a real job's tasks cost in CPU time, which is all that the twin knows of their speed."""

import sys
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, Literal

from ruamel.yaml import YAML

from testbed import bundled
from testbed.errors import JobCrashed
from testbed.experiment.model import Cost
from testbed.experiment.workload import Job
from testbed.mapreduce.limits import OUT_OF_TIME
from testbed.mapreduce.program import build_program, run_program, stderr_of
from testbed.workload.real_jobs import RealJob
from testbed.workload.reference import run_sequentially

Source = Literal["given", "bundled", "guessed"]

# A sample grows until it takes long enough to time, so a heavy job is given a small one.
_SAMPLE_BYTES, _ENOUGH_SECONDS = (2_000, 20_000, 200_000, 2_000_000), 0.4
_REPEATS, _REPEAT_BELOW_SECONDS = 5, 0.6
_FEW_BYTES = 10_000


def cost_of(job: Job) -> tuple[Cost, Source]:
    if job.cost:
        return job.cost, "given"
    table, name = _bundled_costs(), job.job if isinstance(job.job, str) else None
    variants = table.get(name, table["wordcount"])
    cost = Cost.model_validate(variants["combined" if job.combine else "plain"])
    return cost, "bundled" if name in table else "guessed"


@cache
def _bundled_costs() -> Any:
    return YAML(typ="safe").load(bundled.ROOT / "workloads" / "costs.yaml")


def measure_cost(jobs: Mapping[int, RealJob], number: int) -> Cost:
    """Time the start of the job's input through map, and what that gives through reduce."""
    programs = first_programs(jobs[number])
    for size in _SAMPLE_BYTES:
        sample = [sample_of(jobs, number, size)]
        if (
            len(sample[0]) < size
            or time_program(programs["map"], sample, False)[0] > _ENOUGH_SECONDS
        ):
            break
    start, _ = _time(programs["map"], [b""], False)
    cost = {"start": start, "map": 0.0, "reduce": 0.0}
    for name, program in programs.items():
        size = sum(map(len, sample))
        seconds, sample = _time(program, sample)
        # Divided by a few bytes of input, mere noise would become an enormous cost.
        if size > _FEW_BYTES or seconds > 2 * start:
            cost[name] = max(0, seconds - start) / max(1, size)
    return Cost.model_construct(None, **{key: float(f"{value:.3g}") for key, value in cost.items()})


def first_programs(job: RealJob, time_limit: float | None = None) -> dict[str, bytes]:
    """Those of its first step, unpaced, by stage."""
    settings, reduces = job.settings, job.reduces(0)
    package = job.package(0, own_input=job.text is not None)
    package = package._replace(time_limit=time_limit or package.time_limit)
    options = {"map": {"partitions": reduces, "combine": settings.combine}, "reduce": {}}
    stages = ("map", "reduce") if reduces else ("map",)
    return {
        s: build_program(package, s, 0, None, memory=settings.memory, **options[s]) for s in stages
    }


def sample_of(jobs: Mapping[int, RealJob], number: int, size: int) -> bytes:
    """Whole lines from the start of a job's input, and no more than about a split."""
    if text := jobs[number].text:
        with text.open("rb") as file:
            return (
                file.read(min(size, text.stat().st_size // jobs[number].settings.maps))
                + file.readline()
            )
    with TemporaryDirectory() as folder:
        job = jobs[earlier := jobs[number].input_jobs[0]]
        (given := Path(folder, "in")).write_bytes(sample_of(jobs, earlier, size))
        (empty := Path(folder, "empty")).touch()
        inputs = [given, *[empty] * len(job.input_jobs[1:])]
        with run_sequentially(job, inputs, Path(folder, "run"), rounds=1).output.open("rb") as file:
            return file.read(size) + file.readline()


def _time(program: bytes, inputs: list[bytes], strict: bool = True) -> tuple[float, list[bytes]]:
    times: list[float] = []
    while len(times) < _REPEATS and sum(times) < _REPEAT_BELOW_SECONDS:
        seconds, outputs = time_program(program, inputs, strict, throttled=True)
        times.append(seconds)
    return median(times), outputs


def time_program(
    program: bytes, inputs: list[bytes], strict: bool, throttled: bool = False
) -> tuple[float, list[bytes]]:
    """Gives its CPU time and its outputs.

    Unless `strict`, it may fail: `grep` and its like do when given too little to find.
    """
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program").write_bytes(program)
        for number, data in enumerate(inputs):
            (folder / f"in_{number}").write_bytes(data)
        before = children_seconds()
        if (status := run_program(folder / "program", folder, throttled=throttled)) and (
            strict or status == OUT_OF_TIME
        ):
            raise JobCrashed(stderr_of(folder))
        seconds = children_seconds() - before
        outputs = sorted(folder.glob("out_*"), key=lambda path: (len(path.name), path.name))
        return seconds, [path.read_bytes() for path in outputs]


def children_seconds() -> float:
    """A clock that advances by a child's CPU time when it ends. Windows has only real time."""
    if sys.platform == "win32":
        return time.perf_counter()
    import resource

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
