"""The twin beside emulation, on experiments that each stress one thing. Run it as root.

`twin_accuracy.py [REPEATS [NAME…]]`. Repeats differ in seed, and each figure is their mean.
"""

import sys
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from testbed.experiment import Experiment
from testbed.running import run

HOME = {"name": "home", "count": 4, "up": "20Mbit/s", "down": "50Mbit/s", "delay": "10ms"}
PLAIN = {"input": {"generate": "4MB"}, "maps": 8, "reduces": 2, "combine": False}


def case(nodes, server, workload=PLAIN, cpu_scale=0.25, **boinc):
    topology = {"nodes": nodes, "server": server}
    return {"topology": topology, "workload": workload, "boinc": boinc, "cpu_scale": cpu_scale}


CASES = {
    "server-bound": case([HOME], {"up": "8Mbit/s"}, transfers="server"),
    "peer-bound": case([HOME | {"count": 8, "up": "2Mbit/s"}], {}, cpu_scale=0.125),
    "CPU-bound": case([{"name": "n", "count": 4}], {}, PLAIN | {"combine": True}, cpu_scale=0.05),
    "slow node": case(
        [HOME | {"count": 3}, {"name": "slow", "speed": 0.2, "up": "2Mbit/s", "down": "4Mbit/s"}],
        {"up": "50Mbit/s"},
        buffer=1,
    ),
    "long delays": case([HOME | {"delay": "100ms"}], {"up": "50Mbit/s", "delay": "20ms"}),
    "mixed clients": case(
        [HOME | {"count": 2}, HOME | {"name": "plain", "count": 2, "client": "boinc"}],
        {"up": "10Mbit/s"},
        PLAIN | {"reduces": 4},
    ),
}


def figures(settings, simulate):
    with TemporaryDirectory() as out:
        summary = run(Experiment.model_validate(settings), simulate=simulate, out=Path(out))[1]
    assert summary["status"] == "succeeded", summary["errors"]
    moved = ("server_upload_bytes", "server_download_bytes", "peer_bytes")
    return (
        summary["turnaround_seconds"],
        sum(summary[key] for key in moved) / 1e6,
        summary["server_upload_bytes"] / 1e6,
        summary["power"]["energy_joules"],
    )


def mean_figures(settings, repeats, simulate):
    runs = [figures(settings | {"seed": seed}, simulate) for seed in range(1, repeats + 1)]
    return map(fmean, zip(*runs, strict=True))


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 3
    print("| Experiment | Turnaround, s | All files, MB | From the server, MB | Energy, J |")
    print("|---|---|---|---|---|")
    for name in sys.argv[2:] or CASES:
        real, twin = (mean_figures(CASES[name], repeats, simulate) for simulate in (False, True))
        cells = [f"{a:.4g} → {b:.4g} ({b / a - 1:+.1%})" for a, b in zip(real, twin, strict=True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
