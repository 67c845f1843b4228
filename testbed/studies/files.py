"""The user's files that an experiment needs, and the same experiment with them elsewhere."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from testbed import bundled
from testbed.errors import BadInput
from testbed.experiment import Experiment
from testbed.experiment.streaming import MrjobScript
from testbed.experiment.workload import Job, Trace, job_settings
from testbed.workload.job_package import pack, policy_files


def files_of(experiment: Experiment) -> list[str]:
    """Loading made each path absolute. Other names are of bundled things, which workers have."""
    named = list(map(str, policy_files(experiment.scheduler).values()))
    named += experiment.files
    for job in job_settings(experiment.workload):
        if isinstance(job, Trace):
            named.append(job.trace)
        elif job.is_real:
            named += (str(path) for path in pack(job).sources.values() if path != _bundled(job))
            named += job.input if isinstance(job.input, tuple) else ()
    return [name for name in dict.fromkeys(named) if os.path.isabs(name)]


def _bundled(job: Job) -> Path | None:
    return bundled.JOBS.get(job.job) if isinstance(job.job, str) else None


def relocated(experiment: Experiment, files: Iterable[str], root: Path) -> Experiment:
    """With each file's whole path below `root`, so that neighbours stay neighbours."""
    jobs = [job for job in job_settings(experiment.workload) if isinstance(job, Job)]
    paths = {*files, *experiment.scheduler.files, *(path for job in jobs for path in job.files)}
    paths |= {job.job.folder for job in jobs if isinstance(job.job, MrjobScript)}

    def move(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: move(each) for key, each in value.items()}
        if isinstance(value, list):
            return [move(each) for each in value]
        return f"{root}{value}" if value in paths else value

    return Experiment.model_validate(move(experiment.as_written()))


class Fingerprints:
    """The SHA-256 of files. One is read again only if its size or time has changed."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int, int], str] = {}

    def of(self, files: Iterable[str]) -> Iterator[tuple[str, str]]:
        for file in files:
            try:
                status = os.stat(file)
                if (state := (file, status.st_size, status.st_mtime_ns)) not in self._known:
                    with open(file, "rb") as stream:
                        self._known[state] = hashlib.file_digest(stream, "sha256").hexdigest()
            except OSError as error:
                raise BadInput(f"{file}: {error.strerror}. The sweep needs this file.") from None
            yield file, self._known[state]
