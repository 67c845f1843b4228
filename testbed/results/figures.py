"""Works out a run's summary from its record."""

import platform
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from testbed.checks.files import OUTPUT
from testbed.checks.history import Check
from testbed.events import FaultFired, read_events
from testbed.experiment import Experiment
from testbed.experiment.faults import Fault
from testbed.experiment.loading import load_power
from testbed.experiment.power import Power
from testbed.power.meter import PowerFigures, PowerMeter
from testbed.results.folder import FORMAT, RunFolder, reading
from testbed.results.summary import FaultOutcome, Fidelity, JobCost, Mode, Summary
from testbed.results.tally import JobTally, Tally
from testbed.samples import Series, read_series
from testbed.workload import Staged
from testbed.workload.costs import cost_of


class Circumstances(NamedTuple):
    """What the record does not say of a run."""

    mode: Mode
    interrupted: bool = False
    dilation: float = 1.0
    origin: float | None = None  # the monotonic time at which an emulated run's command began


def summarise(
    experiment: Experiment,
    staged: Staged,
    tally: Tally,
    series: Mapping[str, Series],
    checks: list[Check],
    run: Circumstances,
) -> Summary:
    began = tally.began
    finished = [job.finished for job in tally.jobs.values() if job.finished is not None]
    complete = len(finished) == max(len(staged.plans), len(tally.jobs)) and not tally.failures
    succeeded = complete and all(check.passed for check in checks)
    jobs = _counted_jobs(experiment, tally)
    responses: dict[int, list[float]] = {}  # by job size
    for job in jobs:
        if job.finished is not None:
            responses.setdefault(job.maps, []).append(job.finished - job.submitted)
    stages: dict[str, list[float]] = {}
    for job in jobs:
        for stage, end in job.stage_ended.items():
            stages.setdefault(stage, []).append(end - job.stage_began[stage])
    tasks: dict[str, dict[str, int]] = {}
    for (stage, state), count in sorted(tally.task_counts.items()):
        tasks.setdefault(stage, {})[state] = count
    return {
        "format": FORMAT,
        "name": experiment.name,
        "seed": experiment.seed,
        "mode": run.mode,
        "status": "interrupted" if run.interrupted else "succeeded" if succeeded else "failed",
        "errors": tally.failures,
        "setup_seconds": began,
        "turnaround_seconds": tally.ended - began if complete and began is not None else None,
        "mean_response_seconds": fmean(chain(*responses.values())) if responses else None,
        "response_by_size": [
            {"maps": maps, "jobs": len(times), "mean_seconds": fmean(times)}
            for maps, times in sorted(responses.items())
        ],
        "stage_seconds": {stage: fmean(times) for stage, times in stages.items()},
        "server_upload_bytes": tally.bytes["server"],
        "server_download_bytes": tally.bytes["upload"],
        "peer_bytes": tally.bytes["peer"],
        "tasks": tasks,
        "reissues": tally.reissues,
        "server_fallbacks": tally.fallbacks,
        "missed_deadlines": tally.missed_deadlines,
        "failed_downloads": tally.failed_downloads,
        "cpu_seconds": sum(float(each.cpu_seconds[-1]) for each in series.values()),
        "wasted_cpu_seconds": tally.tasks.wasted_cpu_seconds(series, tally.time),
        "power": run_meter(experiment, tally, series).figures(noisy=run.mode == "emulated"),
        "checks": [{"name": c.name, "passed": c.passed, "detail": c.detail} for c in checks],
        "output_checked": any(check.name == OUTPUT for check in checks),
        "costs": [_cost(staged, job) for job in staged.real] if run.mode == "simulated" else [],
        "faults": [_fault(fault, tally.fired.get(n)) for n, fault in enumerate(experiment.faults)],
        "fidelity": _fidelity(tally),
        "network": tally.network,
        "versions": _versions(),
        "input_hashes": staged.hashes,
        "dilation": run.dilation,
        "wall_seconds": None if run.origin is None else time.monotonic() - run.origin,
    }


def run_meter(experiment: Experiment, tally: Tally, series: Mapping[str, Series]) -> PowerMeter:
    start = next((job.submitted for job in _counted_jobs(experiment, tally)), tally.ended)
    return PowerMeter(experiment, series, start, tally.ended, tally.switches)


def power_of_run(folder: RunFolder, overrides: Iterable[str]) -> tuple[Power, PowerFigures]:
    """A stored run's power figures, worked out again under other settings."""
    experiment, summary = folder.load()
    model = load_power(experiment.power, overrides)
    experiment = experiment.model_copy(update={"power": model})
    with reading(folder.events) as file:
        tally = Tally(read_events(file))
    with reading(folder.samples) as file:
        meter = run_meter(experiment, tally, read_series(file))
    return model, meter.figures(noisy=summary["mode"] == "emulated")


def _counted_jobs(experiment: Experiment, tally: Tally) -> list[JobTally]:
    """Those after the warm-up."""
    return list(tally.jobs.values())[getattr(experiment.workload, "warm_up", 0) :]


def _fault(fault: Fault, firing: FaultFired | None) -> FaultOutcome:
    return {
        "kind": fault.kind,
        "node": fault.node,
        "fired": firing is not None,
        "time": firing.time if firing else None,
        "nodes": firing.nodes if firing else [],
    }


def _fidelity(tally: Tally) -> Fidelity:
    measured = tally.machine if tally.began is not None else {}
    return {
        "verdict": "distorted" if tally.strains else "faithful" if measured else "unmeasured",
        "reasons": list(tally.strains.values()),
        "measured": measured,
    }


def _cost(staged: Staged, job: int) -> JobCost:
    cost, source = cost_of(staged.real[job].settings)
    written = cost.model_dump()
    return {
        "job": job,
        "source": source,
        "start": written["start"],
        "map": written["map"],
        "reduce": written["reduce"],
    }


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "system": platform.platform()}
    for package in "testbed", "numpy", "ray", "mininet", "docker":
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
