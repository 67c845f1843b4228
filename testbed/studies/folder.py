"""The sweep folder. See docs/sweeps.md.

A run is made in `unfinished/` and renamed into `runs/`, so that whatever ends the command, each run
is there whole or not at all.
"""

import json
import reprlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from filelock import FileLock, Timeout

from testbed.errors import BadInput
from testbed.experiment import Experiment
from testbed.experiment.loading import with_undilated_defaults
from testbed.results.folder import RunFolder, make_folder
from testbed.results.integrity import Damaged
from testbed.results.stored import load_summary
from testbed.results.summary import Summary
from testbed.storage import DiskFull, draft_of, write_whole
from testbed.studies.files import Fingerprints, files_of
from testbed.studies.plan import Labels, Run, Setting

FORMAT = 1
ERROR_FILE = "error.txt"  # in the folder of a run that ended with no summary

_FIX = "Undo that, or give another --out."
_LOCK = ".lock"


class SweepFolder:
    def __init__(self, path: Path, command: str) -> None:
        self.path = path
        self._file, self._unfinished = path / "sweep.json", path / "unfinished"
        self._record: dict[str, Any] = {
            "format": FORMAT,
            "command": command,
            "settings": {},
            "sha256": {},
        }
        self._fingerprints = Fingerprints()
        self._summaries: dict[str, Summary] = {}  # by run, once its folder has been checked

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                make_folder(self.path)
                ours = {self.path / _LOCK, draft_of(self._file)}
                if not self._file.exists() and set(self.path.iterdir()) - ours:
                    raise BadInput(f"{self.path} holds files, and no sweep. Give another --out.")
                stack.enter_context(FileLock(self.path / _LOCK, timeout=0))
            except Timeout:
                raise BadInput(f"a sweep is running in {self.path}. Wait for it to end.") from None
            except OSError as error:
                raise BadInput(f"{self.path}: {error.strerror}. Give another --out.") from None
            if self._file.exists():
                self._read()
            stack.callback(RunFolder(self.path).hand_to_user)
            stack.callback(self._discard_unfinished)
            self._discard_unfinished()
            yield

    def admit(
        self, settings: Sequence[Setting], experiment_now: Callable[[Labels], Experiment | None]
    ) -> None:
        """Record the settings, unless one of earlier commands has since changed its meaning."""
        for stored in self._record["settings"].values():
            if now := experiment_now(stored["labels"]):
                before = (
                    with_undilated_defaults(stored["experiment"])
                    if _is_undilated(stored)
                    else stored["experiment"]
                )
                if changes := list(_changes(before, now.as_written())):
                    raise self._changed("the experiment has changed: " + "; ".join(changes[:5]))
                self._require_same(files := files_of(now))
                if strays := sorted(set(files) ^ set(stored["files"])):
                    raise self._changed(
                        f"{strays[0]} has {'come' if strays[0] in files else 'gone'}"
                    )
        for setting in settings:
            self._require_same(setting.files)
            new = {
                "labels": setting.labels,
                "experiment": setting.experiment.as_written(),
                "files": setting.files,
            }
            self._record["settings"].setdefault(setting.digest, new)["labels"] = setting.labels
        self.write(self._file.name, json.dumps(self._record, indent=1, ensure_ascii=False) + "\n")

    def _require_same(self, files: Sequence[str]) -> None:
        for file, digest in self._fingerprints.of(files):
            if self._record["sha256"].setdefault(file, digest) != digest:
                raise self._changed(f"{file} has changed")

    def of(self, run: Run) -> RunFolder:
        return RunFolder(self.path / "runs" / run.name)

    def place_for(self, run: Run) -> Path:
        """A new one each time: the worker of a killed command may still be writing its last."""
        self._unfinished.mkdir(exist_ok=True)
        return Path(mkdtemp(dir=self._unfinished), run.name).absolute()

    def accept(self, run: Run, place: Path) -> None:
        self._require_same(run.files)
        target = self.of(run).path
        target.parent.mkdir(exist_ok=True)
        shutil.rmtree(target, ignore_errors=True)  # an earlier try, which left no summary
        place.rename(target)

    def summary(self, run: Run) -> Summary | None:
        """None if the run crashed, or has yet to be made."""
        if not self.of(run).summary.exists():
            return None
        if run.name not in self._summaries:
            try:
                self._summaries[run.name] = load_summary(self.of(run))
            except Damaged as damage:
                fix = "Delete that run's folder, and it is run again."
                raise BadInput(f"{damage.file} is damaged: {damage.sign}. {fix}") from None
        return self._summaries[run.name]

    def crash(self, run: Run) -> str:
        """Why the run left no summary."""
        return (self.of(run).path / ERROR_FILE).read_text(encoding="utf-8").partition("\n\n")[0]

    def write(self, name: str, text: str) -> None:
        try:
            write_whole(self.path / name, text)
        except DiskFull:
            raise
        except OSError as error:
            fix = "Fix that, and give the command again: finished runs are kept."
            raise BadInput(f"{self.path / name}: {error.strerror}. {fix}") from None

    def _read(self) -> None:
        try:
            stored = json.loads(self._file.read_bytes())
            if stored["format"] != FORMAT:
                raise BadInput(f"{self.path} has format {stored['format']}. Use a newer testbed.")
            record = {key: stored[key] for key in self._record}
        except (ValueError, KeyError, TypeError):
            raise BadInput(f"{self._file} is not a sweep's record. Give another --out.") from None
        if (before := record["command"]) != (now := self._record["command"]):
            raise self._changed(f"the command has changed from `{before}` to `{now}`")
        self._record = record

    def _discard_unfinished(self) -> None:
        shutil.rmtree(self._unfinished, ignore_errors=True)

    def _changed(self, change: str) -> BadInput:
        return BadInput(f"since the sweep in {self.path} began, {change}. {_FIX}")


def status_of(summary: Summary | None) -> str:
    return summary["status"] if summary else "crashed"


def began_undilated(path: Path) -> bool:
    """Whether a sweep is there that was stored without a `dilation`, and so keeps its defaults."""
    try:
        settings = json.loads((path / "sweep.json").read_bytes())["settings"]
        return any(map(_is_undilated, settings.values()))
    except (OSError, ValueError, KeyError, TypeError):  # claiming the folder reports these
        return False


def _is_undilated(setting: dict[str, Any]) -> bool:
    return "dilation" not in setting["experiment"]


def _changes(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changes(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif not (isinstance(old, list) and isinstance(new, list)):
        yield f"{key} was {_shown(old)} and is now {_shown(new)}"
    elif len(old) == len(new):
        for position, (before, after) in enumerate(zip(old, new, strict=True)):
            name = before.get("name", position) if isinstance(before, dict) else position
            yield from _changes(before, after, f"{key}.{name}")
    else:
        longer, shorter, verb = (new, old, "gained") if len(new) > len(old) else (old, new, "lost")
        entry = next((each for each in longer if each not in shorter), longer[-1])
        yield f"{key} has {verb} {_shown(entry)}"


def _shown(value: object) -> str:
    return "unset" if value is None else value if isinstance(value, str) else reprlib.repr(value)
