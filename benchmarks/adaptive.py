"""`adaptive` against `fifo` in the twin, with one node in ten five times slower in CPU and link."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from testbed.experiment import load_experiment
from testbed.runner import run

SEEDS = range(1, 21)
FAST = "{name: fast, count: %d, up: 10Mbit/s, down: 10Mbit/s, delay: 40ms}"
SLOW = "{name: slow, count: %d, speed: 0.2, up: 2Mbit/s, down: 2Mbit/s, delay: 40ms}"
SERVER = "{up: 1Gbit/s, down: 1Gbit/s, delay: 5ms}"  # or its link would hide the slow nodes


def one_run(settings):
    with TemporaryDirectory() as out:
        summary = run(load_experiment("boinc-mr", settings), simulate=True, out=Path(out))[1]
    assert summary["status"] == "succeeded", summary["errors"]
    return summary["turnaround_seconds"], summary["cpu_seconds"], summary["reissues"]


def means(pool, policy, fast, slow):
    topology = f"topology={{server: {SERVER}, nodes: [{FAST % fast}, {SLOW % slow}]}}"
    runs = pool.map(one_run, [[topology, f"scheduler={policy}", f"seed={n}"] for n in SEEDS])
    return list(map(fmean, zip(*runs, strict=True)))


if __name__ == "__main__":
    print("| Nodes | `fifo`, s | `adaptive`, s | Ratio | Extra replicas | Extra CPU |")
    print("|---|---|---|---|---|---|")
    with ProcessPoolExecutor() as pool:
        for fast, slow in (45, 5), (45, 0), (50, 0):
            (before, usual, _), (after, cpu, extra) = (
                means(pool, policy, fast, slow) for policy in ("fifo", "adaptive")
            )
            cells = f"{before:.0f} | {after:.0f} | {after / before:.2f} | {extra:.1f}"
            print(f"| {fast} fast, {slow} slow | {cells} | {cpu / usual - 1:+.1%} |", flush=True)
