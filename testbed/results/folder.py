"""The run folder. See docs/run-folder.md."""

import json
import os
import re
import shutil
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self

from testbed.errors import BadInput
from testbed.experiment import Experiment, dump_experiment
from testbed.experiment.population import RECORD
from testbed.experiment.workload import Job
from testbed.storage import DiskFull, file_name, write_whole, writing

FORMAT = 2


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, experiment: Experiment, path: Path | None) -> Self:
        """Claim a folder that is new or empty. Without a path, make one under `runs/`."""
        try:
            with writing(path or "runs"):
                folder = cls((path or _new_under_runs(experiment.name)).absolute())
                require_unused(folder.path)
                make_folder(folder.path)
                (folder.path / "logs").mkdir()  # of two runs that race for a folder, one fails here
                folder.events.touch()
                folder.samples.touch()
                for file, copy in folder._copies(experiment).items():
                    copy.parent.mkdir(exist_ok=True)
                    shutil.copyfile(file, copy)
                folder.describe(experiment)
                if experiment.topology.is_drawn:
                    rows = (json.dumps(draw._asdict()) for draw in experiment.topology.draws())
                    write_whole(folder.nodes, "[\n" + ",\n".join(rows) + "\n]\n")
        except DiskFull:
            raise
        except OSError as error:
            raise BadInput(f"{error.filename}: {error.strerror}. Give another --out.") from None
        return folder

    def describe(self, experiment: Experiment) -> None:
        copies = self._copies(experiment).items()
        paths = {file: copy.relative_to(self.path).as_posix() for file, copy in copies}
        write_whole(self.experiment, dump_experiment(experiment, paths))

    def _copies(self, experiment: Experiment) -> dict[str, Path]:
        """Where the experiment's tables are kept, so that the run can be repeated."""
        files = enumerate(experiment.files, start=1)
        return {file: self.population / f"{n}-{Path(file).name[-60:]}" for n, file in files}

    @property
    def population(self) -> Path:
        return self.path / "population"

    @property
    def experiment(self) -> Path:
        return self.path / "experiment.yaml"

    @property
    def nodes(self) -> Path:
        """Only a run whose nodes were drawn has it."""
        return self.path / RECORD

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
        return self.path / "logs" / file_name(node, ".log")

    def service_log(self, service: str, node: str) -> Path:
        return self.path / "logs" / file_name(node, ".services") / file_name(service, ".log")

    def capture(self, node: str) -> Path:
        return self.path / "captures" / file_name(node, ".pcap")

    @property
    def parts(self) -> list[Path]:
        """The output files of all its jobs."""
        return sorted(self.output.rglob("part-*"))

    def output_of(self, job: int, experiment: Experiment) -> Path:
        return self.output if isinstance(experiment.workload, Job) else self.output / f"job-{job}"

    def hand_to_user(self) -> None:
        hand_to_user(self.path, *self.path.rglob("*"))


def part_name(number: int) -> str:
    return f"part-{number:05}"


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
