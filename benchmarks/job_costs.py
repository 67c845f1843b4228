"""Measures the bundled jobs as `testbed check` measures a user's, for `workloads/costs.yaml`."""

from pathlib import Path
from tempfile import TemporaryDirectory

from testbed import bundled
from testbed.boinc.disk import Disk
from testbed.experiment import load_experiment
from testbed.staging import stage
from testbed.staging.costs import measure_cost

for job in bundled.JOBS:
    print(f"{job}:")
    for variant, combine in ("combined", True), ("plain", False):
        experiment = load_experiment("demo", [f"workload.job={job}", f"workload.combine={combine}"])
        with TemporaryDirectory() as folder:
            (plan,) = stage(experiment, Path(folder), with_filler=False).plans
            cost = measure_cost(plan, Disk(Path(folder))).model_dump()
        print(f"  {variant}: {{{', '.join(f'{key}: {value}' for key, value in cost.items())}}}")
