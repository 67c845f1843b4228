"""The three policies on GreenMap's trace in the twin, and dynamic scaling on ten stacks."""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

from testbed.experiment import load_experiment
from testbed.running import run

SEEDS = range(1, 21)
T_95 = 2.093  # Student's t for 19 degrees of freedom


def one_run(settings):
    with TemporaryDirectory() as out:
        summary = run(load_experiment("greenmap", settings), simulate=True, out=Path(out))[1]
    assert summary["status"] == "succeeded", summary["errors"]
    power = summary["power"]
    watts = power["server_watts"] + power["stack_loss_watts"]
    return power | {"response": summary["mean_response_seconds"], "watts": watts}


def over_seeds(pool, *settings):
    runs = list(pool.map(one_run, [[*settings, f"seed={seed}"] for seed in SEEDS]))
    return {key: [each[key] for each in runs] for key in runs[0]}


def interval(values, form):
    half_width = T_95 * stdev(values) / len(values) ** 0.5
    return f"{fmean(values):{form}} ± {half_width:{form.lstrip('+')}}"


def change(new, old):
    """The mean of the paired differences, as a share of the old mean."""
    return interval([(a - b) / fmean(old) for a, b in zip(new, old, strict=True)], "+.1%")


def policies(pool, stacks):
    print(
        "| Load | Policy | Stack loss, W | Times less than at 85% | Energy, kJ | Response, s |",
        end="",
    )
    print(" Against `fifo` |\n|---|---|---|---|---|---|---|")
    size = f"topology.nodes.rack.count={4 * stacks}", f"workload.repeat={stacks}"
    for load in 0.2, 0.4, 0.6, 0.8:
        results = {}
        for policy in "fifo", "greenmap", "balanced":
            got = results[policy] = over_seeds(
                pool, *size, f"workload.load={load}", f"scheduler={policy}"
            )
            cells = (
                interval(got["stack_loss_watts"], ".3f"),
                f"{fmean(got['conventional_loss_watts']) / fmean(got['stack_loss_watts']):.0f}",
                interval([joules / 1000 for joules in got["energy_joules"]], ".0f"),
                interval(got["response"], ".0f"),
                change(got["response"], results["fifo"]["response"]) if policy != "fifo" else "",
            )
            print(f"| {load} | `{policy}` | {' | '.join(cells)} |", flush=True)


def scaling(pool):
    ten = (
        "topology.nodes.rack.count=40",
        "workload.load=0.4",
        "workload.repeat=16",
        "workload.warm_up=200",
    )
    fixed, scaled = over_seeds(pool, *ten), over_seeds(pool, *ten, "scheduler.scaling={}")
    print("| | All on | Scaled | Change |\n|---|---|---|---|")
    for label, key in (
        ("Stacks on", "mean_stacks_on"),
        ("Power, W", "watts"),
        ("Response, s", "response"),
    ):
        cells = (
            interval(fixed[key], ".1f"),
            interval(scaled[key], ".1f"),
            change(scaled[key], fixed[key]),
        )
        print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        if sys.argv[1:] == ["scaling"]:
            scaling(pool)
        else:
            policies(pool, stacks=int(sys.argv[1]) if sys.argv[1:] else 1)
