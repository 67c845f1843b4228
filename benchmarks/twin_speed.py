"""How long the twin takes, and how much memory, as a whole command."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory


def volunteers(count):
    return [
        "boinc-mr",
        "topology.server={up: 1Gbit/s, down: 1Gbit/s, delay: 5ms}",
        f"topology.nodes.node.count={count}",
        f"workload.maps={2 * count}",
        "workload.reduces=20",
        f"workload.model.input={20 * count}MB",
        f"workload.model.map_output={26 * count}MB",
    ]


CASES = {
    "BOINC-MR's full size": ["boinc-mr"],
    "1,000 volunteers": volunteers(1_000),
    "10,000 volunteers": volunteers(10_000),
    "A week of 1,000 volunteers that come and go": [
        "checkpoints",
        "topology.nodes.home.count=1000",
        "workload.maps=5000",
        "boinc={replicas: 2, deadline: 7d}",
    ],
}


def measure(experiment, *settings):
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "testbed", "run", experiment, "--simulate", "--out", out]
        command.append("--no-report")
        began = time.monotonic()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command + [f"--set={each}" for each in settings], **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, f"{process.args} failed"
        return time.monotonic() - began, usage.ru_maxrss * 1024


if __name__ == "__main__":
    print("| Experiment | Time | Peak memory |\n|---|---|---|")
    for name, case in CASES.items():
        seconds, memory = measure(*case)
        print(f"| {name} | {seconds:.1f} s | {memory / 1e6:.0f} MB |", flush=True)
