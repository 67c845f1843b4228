"""From a file and `--set` flags to a checked experiment whose paths are absolute, and back."""

import glob
import io
import json
import os
import reprlib
import symtable
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML

from testbed import bundled
from testbed.errors import BadInput, suggest
from testbed.experiment.base import KeyPath, Problem, Section
from testbed.experiment.boinc import Replicas
from testbed.experiment.document import Document
from testbed.experiment.power import Power
from testbed.experiment.scheduler import Scheduler
from testbed.experiment.schema import Experiment
from testbed.experiment.workload import TABLE_1, Job, JobList, Trace

S = TypeVar("S", bound=Section)


def load_experiment(
    source: str | Path | Mapping[str, Any], overrides: Iterable[str] = ()
) -> Experiment:
    """`source` is a file, a bundled name, or what a file would hold."""
    if isinstance(source, Mapping):
        document = Document(json.loads(json.dumps(source, default=os.fspath)))
    else:
        try:
            file = _find(str(source), Path(), bundled.EXPERIMENTS, "experiment")
        except Problem as problem:
            raise BadInput(str(problem)) from None
        document = Document.read(file)
        document.values.setdefault("name", file.stem.strip()[:80])
    _write_out(document)
    for assignment in overrides:
        document.override(assignment)
        _write_out(document)
    experiment = _validate(Experiment, document)
    return experiment.model_copy(update={"workload": _with_files(experiment.workload, document)})


def load_stored_experiment(file: Path) -> Experiment:
    """A run's own copy. The files that it names may be long gone."""
    return _validate(Experiment, Document.read(file))


class _OnlyPower(Section):
    power: Power


def load_power(model: Power, overrides: Iterable[str]) -> Power:
    document = Document({"power": model.model_dump(mode="json")})
    for assignment in overrides:
        document.override(assignment)
    return _validate(_OnlyPower, document).power


def dump_experiment(experiment: Experiment) -> str:
    """YAML with every default filled in, which loads as the same experiment."""
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style = None
    yaml.width = 1000
    yaml.dump(experiment.model_dump(mode="json", exclude_none=True, by_alias=True), text)
    return text.getvalue()


def _validate(kind: type[S], document: Document) -> S:
    try:
        return kind.model_validate(document.values)
    except ValidationError as error:
        # A default that depends on a faulty value is no fault of its own.
        faults = [each for each in error.errors() if each["type"] != "default_factory_not_called"]
        messages = dict.fromkeys(str(document.fault(*_explain(fault))) for fault in faults[:10])
        raise BadInput("\n".join(messages)) from None


def _write_out(document: Document) -> None:
    """Replace references and short forms by what they stand for, so `--set` can reach inside."""
    values = document.values
    if isinstance(name := values.get("topology"), str):
        with _at(document, "topology") as folder:
            file = _find(name, folder, bundled.TOPOLOGIES, "topology")
        values["topology"] = document.include(file, ("topology",))
    values["scheduler"] = Scheduler.expand(values.get("scheduler"))
    if isinstance(boinc := values.get("boinc"), dict):
        boinc["replicas"] = Replicas.expand(boinc.get("replicas"))


def _explain(fault: ErrorDetails) -> tuple[KeyPath, str]:
    path, context = fault["loc"], fault.get("ctx", {})
    if isinstance(problem := context.get("error"), Problem):
        return path + problem.at, str(problem)
    if fault["type"] == "missing":
        return path, "this is required. Add it."
    wanted = fault["msg"].removeprefix("Input should be ").partition(", unable")[0]
    wanted = wanted.replace("a valid tuple", "a list").replace("a valid integer", "a whole number")
    wanted = wanted.replace("greater than", "a number greater than")
    wanted = wanted.replace("less than", "a number less than")
    mend = f"Write {wanted}" if fault["msg"].startswith("Input should be ") else wanted
    return path, f"{reprlib.repr(fault['input'])} is not allowed. {mend}."


def _find(name: str, folder: Path, shipped: Mapping[str, Path], noun: str) -> Path:
    if os.path.isfile(file := folder / os.path.expanduser(name)):
        return file
    if name.lower() in shipped:
        return shipped[name.lower()]
    if Path(name).suffix or len(Path(name).parts) > 1:
        raise Problem(f"there is no file {file.absolute()}. Correct the path.")
    raise Problem(f"'{name}' is neither a file nor a bundled {noun}. {suggest(name, shipped)}")


@contextmanager
def _at(document: Document, *path: str | int) -> Iterator[Path]:
    """Gives the folder that a value's paths start from, and blames that value for any problem."""
    try:
        yield document.folder(path)
    except Problem as problem:
        raise document.fault(path, str(problem)) from None


def _with_files(workload: Job | JobList | Trace, document: Document) -> Job | JobList | Trace:
    if isinstance(workload, Job):
        return _job_with_files(workload, document, ("workload",))
    if isinstance(workload, JobList):
        listed = enumerate(workload.jobs)
        jobs = tuple(_job_with_files(job, document, ("workload", "jobs", n)) for n, job in listed)
        return workload.model_copy(update={"jobs": jobs})
    with _at(document, "workload", "trace") as folder:
        file = _find(workload.trace, folder, {TABLE_1: Path()}, "trace")
    return workload.model_copy(update={"trace": str(file.resolve()) if file.name else TABLE_1})


def _job_with_files(job: Job, document: Document, at: KeyPath) -> Job:
    with _at(document, *at, "job") as folder:
        found: dict[str, object] = {"job": _job(job.job, folder, job.reduces > 0)}
    if isinstance(job.input, tuple):
        files: list[str] = []
        for position, pattern in enumerate(job.input):
            with _at(document, *at, "input", position) as folder:
                files += _input_files(pattern, folder)
        found["input"] = tuple(files)
    return job.model_copy(update=found)


def _job(name: str, folder: Path, reduces: bool) -> str:
    """A bundled job's name, or the absolute path of a file that looks like a job."""
    file = _find(name, folder, bundled.JOBS, "job")
    if file == bundled.JOBS.get(name.lower()):
        return name.lower()
    try:
        # Read, not run: what a job raises belongs to the run.
        names = symtable.symtable(file.read_text(encoding="utf-8-sig"), str(file), "exec")
    except SyntaxError as error:
        raise Problem(f"{file}:{error.lineno}: {error.msg}. Correct the Python there.") from None
    except (OSError, ValueError) as error:
        raise Problem(f"cannot read {file} as UTF-8 text: {error}.") from None
    defined = {each.get_name() for each in names.get_symbols() if each.is_local()}
    for function in ("map(line)", "reduce(key, values)")[: 1 + reduces]:
        if function.partition("(")[0] not in defined:
            raise Problem(f"{file} lacks a function. Add `def {function}`, which yields pairs.")
    return str(file.resolve())


def _input_files(pattern: str, folder: Path) -> list[str]:
    pattern = os.path.expanduser(pattern)
    literal = os.path.exists(folder / pattern)
    matches = [pattern] if literal else glob.glob(pattern, root_dir=folder, recursive=True)
    files: set[Path] = set()
    for match in (folder / each for each in matches):
        within = glob.glob("**", root_dir=match, recursive=True) if match.is_dir() else [""]
        files.update(match / name for name in within if (match / name).is_file())
    if not files:
        raise Problem(f"no file is at {(folder / pattern).absolute()}. Correct the path.")
    return [str(file.resolve()) for file in sorted(files)]
