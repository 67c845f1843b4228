"""`summary.json`, worked out from the record."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from itertools import chain
from statistics import fmean
from typing import Any

from testbed.events import Event
from testbed.experiment import Experiment
from testbed.experiment.faults import Fault
from testbed.results.audit import Check
from testbed.results.checks import OUTPUT
from testbed.results.folder import FORMAT
from testbed.results.metering import Meter
from testbed.results.samples import Series
from testbed.results.tally import JobTally, Tally
from testbed.results.waste import wasted_cpu_seconds
from testbed.staging import Staged
from testbed.staging.costs import cost_of

Summary = dict[str, Any]


def summarise(
    experiment: Experiment,
    staged: Staged,
    tally: Tally,
    series: Mapping[str, Series],
    checks: list[Check],
    mode: str,
    interrupted: bool,
) -> Summary:
    began = tally.began
    finished = [job.finished for job in tally.jobs.values() if job.finished is not None]
    complete = len(finished) == len(staged.plans) and not tally.failures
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
    for (stage, state), count in sorted((+tally.tasks).items()):
        tasks.setdefault(stage, {})[state] = count
    return {
        "format": FORMAT,
        "name": experiment.name,
        "seed": experiment.seed,
        "mode": mode,
        "status": "interrupted" if interrupted else "succeeded" if succeeded else "failed",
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
        "wasted_cpu_seconds": wasted_cpu_seconds(tally, series),
        "power": run_meter(experiment, tally, series).figures(noisy=mode == "emulated"),
        "checks": [check._asdict() for check in checks],
        "output_checked": any(check.name == OUTPUT for check in checks),
        "costs": _costs(staged) if mode == "simulated" else [],
        "faults": [
            _fault(fault, tally.audit.fired.get(n)) for n, fault in enumerate(experiment.faults)
        ],
        "fidelity": _fidelity(tally),
        "network": tally.network,
        "versions": _versions(),
        "input_hashes": staged.hashes,
    }


def run_meter(experiment: Experiment, tally: Tally, series: Mapping[str, Series]) -> Meter:
    start = next((job.submitted for job in _counted_jobs(experiment, tally)), tally.ended)
    return Meter(experiment, series, start, tally.ended, tally.switches)


def _counted_jobs(experiment: Experiment, tally: Tally) -> list[JobTally]:
    """Those after the warm-up."""
    return list(tally.jobs.values())[getattr(experiment.workload, "warm_up", 0) :]


def _fault(fault: Fault, firing: Event | None) -> dict[str, Any]:
    hit = (
        {"time": firing["time"], "nodes": firing["nodes"]}
        if firing
        else {"time": None, "nodes": []}
    )
    return {"kind": fault.kind, "node": fault.node, "fired": firing is not None, **hit}


def _fidelity(tally: Tally) -> dict[str, Any]:
    measured = tally.machine if tally.began is not None else {}
    verdict = "distorted" if tally.strains else "faithful" if measured else "unmeasured"
    return {"verdict": verdict, "reasons": list(tally.strains.values()), "measured": measured}


def _costs(staged: Staged) -> list[dict[str, Any]]:
    costs = {number: cost_of(job.settings) for number, job in staged.real.items()}
    return [
        {"job": n, "source": source, **cost.model_dump()} for n, (cost, source) in costs.items()
    ]


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "system": platform.platform()}
    for package in "testbed", "numpy", "ray", "mininet", "docker":
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
