"""Prints `workloads/costs.yaml`, measuring the bundled jobs as `testbed check` does a user's."""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from testbed import bundled
from testbed.boinc.disk import Disk
from testbed.experiment import load_experiment
from testbed.experiment.model import Cost
from testbed.workload import stage
from testbed.workload.costs import measure_cost

ROUNDS = 5
# The demo's splits of 500 kB.
WORKLOAD = "workload.input.generate=500kB", "workload.maps=1", "workload.parameters.PATTERN=baban"


def measure(job, combine):
    settings = [*WORKLOAD, f"workload.job={job}", f"workload.combine={combine}"]
    with TemporaryDirectory() as folder:
        (plan,) = stage(load_experiment("demo", settings), Path(folder), emulated=False).plans
        return dict(measure_cost(plan, Disk(Path(folder))))


jobs = sys.argv[1:] or bundled.JOBS
variants = {"combined": True, "plain": False}
cases = [(job, combine) for job in jobs for combine in variants.values()]
rounds = [{case: measure(*case) for case in cases} for _ in range(ROUNDS)]
print("# The CPU time of the bundled jobs, with and without their combiners, for the twin.")
print("# Medians from benchmarks/job_costs.py, on generated text in splits of 500 kB.")
for job in jobs:
    print(f"{job}:")
    for variant, combine in variants.items():
        middle = {key: median(r[job, combine][key] for r in rounds) for key in Cost.model_fields}
        cost = Cost.model_construct(**middle).model_dump()
        print(f"  {variant}: {{{', '.join(f'{key}: {value}' for key, value in cost.items())}}}")
