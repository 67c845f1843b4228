"""The user's files that an experiment needs, and the same experiment with them elsewhere."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from testbed.errors import BadInput
from testbed.experiment import Experiment
from testbed.experiment.workload import Trace, job_settings


def files_of(experiment: Experiment) -> list[str]:
    """Loading made each of these paths absolute. The other values are bundled names."""
    named: list[object] = [experiment.scheduler.name]
    for job in job_settings(experiment.workload):
        if isinstance(job, Trace):
            named.append(job.trace)
        else:
            named += job.job, *(job.input if isinstance(job.input, tuple) else ())
    return [name for name in named if isinstance(name, str) and os.path.isabs(name)]


def relocated(experiment: Experiment, root: Path) -> Experiment:
    """With each file's whole path below `root`, so that neighbours stay neighbours."""
    files = set(files_of(experiment))

    def move(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: move(each) for key, each in value.items()}
        if isinstance(value, list):
            return [move(each) for each in value]
        return f"{root}{value}" if value in files else value

    return Experiment.model_validate(move(as_written(experiment)))


def as_written(experiment: Experiment) -> dict[str, Any]:
    return experiment.model_dump(mode="json", exclude_none=True, by_alias=True)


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
