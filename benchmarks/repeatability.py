"""How far the demo's figures move from run to run, and with the machine. Run it as root, alone.

`repeatability.py [QUIET_RUNS]`
"""

import json
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from containers.live import busy_loops

ONE_CORE = "taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))


def row(machine, prefix=(), flags=(), beside=None):
    with TemporaryDirectory() as out, beside or nullcontext():
        command = [sys.executable, "-m", "testbed", "run", "demo", "--no-report", "--out", out]
        process = subprocess.run([*prefix, *command, *flags], capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        summary = json.loads(Path(out, "summary.json").read_text())
    announced = re.search(r"take about (\d+ \w+)", process.stderr)
    cells = (
        machine,
        f"{summary['dilation']:g}",
        f"{summary['turnaround_seconds']:.2f}",
        f"{summary['power']['energy_joules']:.0f}",
        f"{summary['power']['stack_loss_watts']:.3f}",
        f"{summary['wall_seconds']:.0f} s of {announced[1]}" if announced else "",
        summary["fidelity"]["verdict"],
    )
    print(f"| {' | '.join(cells)} |", *summary["fidelity"]["reasons"], flush=True)


if __name__ == "__main__":
    titles = "Machine", "Dilation", "Turnaround, s", "Energy, J", "Stack loss, W", "Wall", "Verdict"
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 10):
        row("Quiet")
    row("Beside a busy loop", beside=busy_loops(1))
    row("On one core", prefix=ONE_CORE)
    row("The twin", flags=["--simulate"])
