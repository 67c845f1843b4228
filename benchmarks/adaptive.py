"""`adaptive` against `fifo` on the `boinc-mr` job in the twin, over paired seeds.

    python benchmarks/adaptive.py SPEEDS

SPEEDS is the file of LHC@home's hosts: Traces/lhc/unsorted in the repository arcos-combos/combos.
"""

import json
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, geometric_mean, median
from tempfile import TemporaryDirectory

from testbed.experiment import load_experiment
from testbed.runner import run

SERVER = {"up": "1Gbit/s", "down": "1Gbit/s", "delay": "5ms"}  # or it would hide the slow nodes
USUAL = {"name": "node", "count": 50, "up": "10Mbit/s", "down": "10Mbit/s", "delay": "40ms"}
SLOW = USUAL | {"name": "slow", "count": 5, "speed": 0.2, "up": "2Mbit/s", "down": "2Mbit/s"}
# As in topologies/volunteers.yaml, which gives the sources.
MEDIAN_GFLOPS = 15.5
COMBOS = {
    "up": {"weibull": {"shape": 0.393, "scale": "2.964h"}},
    "down": {"lognormal": {"median": "11.52h", "sigma": 0.586}},
}


def cases(speeds):
    def nodes(*groups):
        return [f"topology={json.dumps({'server': SERVER, 'nodes': groups})}"]

    sample = {"sample": str(speeds.resolve())}
    lhc = USUAL | {"speed": sample | {"scale": 1 / MEDIAN_GFLOPS}}
    unscaled = USUAL | {"speed": sample, "availability": COMBOS}
    volunteers = nodes(lhc | {"availability": COMBOS})
    return {
        "LHC@home's speeds, ComBoS's availability": volunteers,
        "The same, with a deadline of 10 min": [*volunteers, "boinc.deadline=10min"],
        "As the first, with speed 1 for 1 GFLOPS": nodes(unscaled),
        "LHC@home's speeds, always online": nodes(lhc),
        "45 usual and 5 slow, always online": nodes(USUAL | {"count": 45}, SLOW),
        "Identical, always online": nodes(USUAL),
    }


def one_run(settings):
    with TemporaryDirectory() as out:
        summary = run(load_experiment("boinc-mr", settings), simulate=True, out=Path(out))[1]
    assert summary["status"] == "succeeded", summary["errors"]
    return summary


def compared(fifo, adaptive):
    def means(figure):
        return [fmean(each[figure] for each in runs) for runs in (fifo, adaptive)]

    before, after = means(time := "turnaround_seconds")
    ratios = [ours[time] / theirs[time] for theirs, ours in zip(fifo, adaptive, strict=True)]
    return [
        *(f"{seconds:,.0f}" for seconds in (before, after)),
        *(f"{ratio:.2f}" for ratio in (after / before, geometric_mean(ratios), median(ratios))),
        *(f"{b / a - 1:+.1%}" for a, b in map(means, ("cpu_seconds", "core_seconds"))),
    ]


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("speeds", type=Path)
    parser.add_argument("--seeds", type=int, default=20, help="how many, counting from 1")
    parser.add_argument("--jobs", type=int, help="runs at once; by default, one for each core")
    options = parser.parse_args()
    if not options.speeds.is_file():
        parser.error(f"there is no file {options.speeds}")
    ratios = "Ratio of means", "Geometric mean ratio", "Median ratio"
    titles = "Nodes", "`fifo`, s", "`adaptive`, s", *ratios, "`cpu_seconds`", "`core_seconds`"
    print_row(*titles)
    print("|---" * len(titles) + "|")
    seeds = [f"seed={seed + 1}" for seed in range(options.seeds)]
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, settings in cases(options.speeds).items():
            fifo, adaptive = (
                list(pool.map(one_run, [[*settings, f"scheduler={policy}", s] for s in seeds]))
                for policy in ("fifo", "adaptive")
            )
            print_row(name, *compared(fifo, adaptive))
