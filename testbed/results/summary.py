"""`summary.json`, worked out from the record."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from statistics import fmean
from typing import Any

from testbed.experiment import Experiment
from testbed.results.checks import Check
from testbed.results.folder import FORMAT
from testbed.results.metering import meter
from testbed.results.samples import Series
from testbed.results.tally import Tally

Summary = dict[str, Any]


def summarise(
    experiment: Experiment,
    tally: Tally,
    series: Mapping[str, Series],
    checks: list[Check],
    *,
    interrupted: bool,
    input_hashes: Mapping[str, str],
) -> Summary:
    jobs, began = list(tally.jobs.values()), tally.began
    finished = [job.finished for job in jobs if job.finished is not None]
    complete = bool(jobs) and len(finished) == len(jobs) and not tally.failures
    succeeded = complete and all(check.passed for check in checks)
    ended = max(finished) if complete else tally.time
    responses = [job.finished - job.submitted for job in jobs if job.finished is not None]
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
        "mode": "emulated",
        "status": "interrupted" if interrupted else "succeeded" if succeeded else "failed",
        "errors": tally.failures,
        "setup_seconds": began,
        "turnaround_seconds": ended - began if complete and began is not None else None,
        "mean_response_seconds": fmean(responses) if responses else None,
        "stage_seconds": {stage: fmean(times) for stage, times in stages.items()},
        "server_upload_bytes": tally.bytes["server"],
        "server_download_bytes": tally.bytes["upload"],
        "peer_bytes": tally.bytes["peer"],
        "tasks": tasks,
        "power": meter(experiment, series, ended if began is None else began, ended),
        "checks": [check._asdict() for check in checks],
        "faults": [],
        "fidelity": {"verdict": "unmeasured", "reasons": []},
        "network": tally.network,
        "versions": _versions(),
        "input_hashes": dict(input_hashes),
    }


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "system": platform.platform()}
    for package in "testbed", "numpy", "ray", "mininet", "docker":
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
