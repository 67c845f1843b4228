"""The run folder. See docs/run-folder.md."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self
from urllib.parse import quote

from testbed.errors import BadInput
from testbed.experiment import Experiment, dump_experiment
from testbed.experiment.loading import load_stored_experiment
from testbed.results.summary import Summary

FORMAT = 1


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, experiment: Experiment, path: Path | None) -> Self:
        """Claim a folder that is new or empty. Without a path, make one under `runs/`."""
        try:
            folder = cls((path or _new_under_runs(experiment.name)).absolute())
            require_unused(folder.path)
            make_folder(folder.path)
            # Exclusive, so that of two runs that race for a folder, one is refused.
            with folder.experiment.open("x", encoding="utf-8") as file:
                file.write(dump_experiment(experiment))
        except OSError as error:
            raise BadInput(f"{error.filename}: {error.strerror}. Give another --out.") from None
        (folder.path / "logs").mkdir()
        folder.events.touch()
        folder.samples.touch()
        return folder

    def load(self) -> tuple[Experiment, Summary]:
        """The experiment and summary of a stored run."""
        for file in self.experiment, self.events, self.samples, self.summary:
            if not file.is_file():
                raise BadInput(
                    f"{self.path} is not a finished run's folder: it has no {file.name}."
                )
        try:
            summary: Summary = json.loads(self.summary.read_text(encoding="utf-8"))
            stored = summary["format"]
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{self.summary} is not a run's summary.") from None
        if stored != FORMAT:
            raise BadInput(f"{self.path} has format {stored}. Use a newer testbed.")
        return load_stored_experiment(self.experiment), summary

    @property
    def experiment(self) -> Path:
        return self.path / "experiment.yaml"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def events(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def samples(self) -> Path:
        return self.path / "samples.csv"

    @property
    def output(self) -> Path:
        return self.path / "output"

    @property
    def emulator_log(self) -> Path:
        return self.path / "logs" / "emulator.txt"

    def log(self, node: str) -> Path:
        name = re.sub(r'[/\\%<>:"|?*]', lambda unsafe: quote(unsafe[0], safe=""), node)
        return self.path / "logs" / f"{name}.log"

    def hand_to_user(self) -> None:
        hand_to_user(self.path, *self.path.rglob("*"))


@contextmanager
def reading(file: Path) -> Iterator[Path]:
    """For a stored record, which may have been cut short or edited."""
    try:
        yield file
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{file} is damaged. Copy it again, or repeat the run.") from None


def hand_to_user(*paths: Path) -> None:
    """Under sudo, the results belong to whoever asked for them."""
    if (user := os.environ.get("SUDO_UID")) and os.geteuid() == 0:
        for path in paths:
            os.chown(path, int(user), int(os.environ["SUDO_GID"]), follow_symlinks=False)


def make_folder(path: Path) -> None:
    """With its parents, in which the user must be able to make the next one."""
    new = [each for each in (path, *path.parents) if not each.exists()]
    path.mkdir(parents=True, exist_ok=True)
    hand_to_user(*new)


def require_unused(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise BadInput(f"{path} already exists, and a run never overwrites. Give another --out.")


def _new_under_runs(name: str) -> Path:
    stem = re.sub(r"\W+", "-", name)[:40].strip("-") + time.strftime("-%Y%m%d-%H%M%S")
    make_folder(Path("runs"))
    for attempt in count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            path.mkdir()
            break
        except FileExistsError:
            continue
    return path
