"""What a real job's tasks cost in CPU time, which is all that the twin knows of their speed."""

import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Literal

from ruamel.yaml import YAML

from testbed import bundled
from testbed.boinc.disk import Disk
from testbed.boinc.jobs import JobPlan
from testbed.errors import JobFailed
from testbed.experiment.model import Cost
from testbed.experiment.workload import Job
from testbed.mapreduce.program import TASK_ENVIRONMENT

Source = Literal["given", "bundled", "guessed"]

_SAMPLE_BYTES = 2_000_000
_SAMPLE_SECONDS = 60
_REPEATS, _REPEAT_BELOW_SECONDS = 7, 2.0
_TIMED = (
    "import runpy, sys, time; runpy.run_path(sys.argv[1], run_name='__main__');"
    "open('seconds', 'w').write(str(time.process_time()))"
)


def cost_of(job: Job) -> tuple[Cost, Source]:
    if job.cost:
        return job.cost, "given"
    table = YAML(typ="safe").load(bundled.ROOT / "workloads" / "costs.yaml")
    variants = table.get(job.job, table["wordcount"])
    cost = Cost.model_validate(variants["combined" if job.combine else "plain"])
    return cost, "bundled" if job.job in table else "guessed"


def measure_cost(plan: JobPlan, disk: Disk) -> Cost:
    """Time the start of the job's largest split through map, and what that gives through reduce."""
    splits = [work.input for work in plan.stages["map"].works if work.input]
    with disk.path(max(splits, key=lambda file: file.size)).open("rb") as file:
        sample = [file.read(_SAMPLE_BYTES) + file.readline()]
    programs = {name: disk.path(stage.program) for name, stage in plan.stages.items()}
    start, _ = _time(programs["map"], [b""])
    cost = {"start": start, "map": 0.0, "reduce": 0.0}
    for name, program in programs.items():
        size = sum(map(len, sample))
        seconds, sample = _time(program, sample)
        cost[name] = max(0, seconds - start) / max(1, size)
    return Cost.model_construct(None, **{key: float(f"{value:.3g}") for key, value in cost.items()})


def _time(program: Path, inputs: list[bytes]) -> tuple[float, list[bytes]]:
    times: list[float] = []
    with TemporaryDirectory() as name:
        for number, data in enumerate(inputs):
            Path(name, f"in_{number}").write_bytes(data)
        while len(times) < _REPEATS and sum(times) < _REPEAT_BELOW_SECONDS:
            try:
                subprocess.run(
                    [sys.executable, "-c", _TIMED, program],
                    cwd=name,
                    env=TASK_ENVIRONMENT,
                    capture_output=True,
                    timeout=_SAMPLE_SECONDS,
                    check=True,
                )
            except subprocess.CalledProcessError as error:
                raise JobFailed(error.stderr.decode(errors="replace").rstrip()) from None
            except subprocess.TimeoutExpired:
                raise JobFailed(
                    f"A sample of the job ran for over {_SAMPLE_SECONDS} s. If that is right, "
                    "write `workload.cost` by hand."
                ) from None
            times.append(float(Path(name, "seconds").read_text()))
        return median(times), [path.read_bytes() for path in sorted(Path(name).glob("out_*"))]
