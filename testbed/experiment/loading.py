"""From a file and `--set` flags to a checked experiment whose paths are absolute, and back."""

import glob
import io
import os
import reprlib
import symtable
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML

from testbed import bundled
from testbed.errors import BadInput, suggest
from testbed.experiment.base import KeyPath, Problem
from testbed.experiment.boinc import Replicas
from testbed.experiment.document import Document
from testbed.experiment.schema import Experiment, Scheduler
from testbed.experiment.workload import Generated, Workload


def load_experiment(file_or_name: str | Path, overrides: Iterable[str] = ()) -> Experiment:
    try:
        file = _find(str(file_or_name), Path(), bundled.EXPERIMENTS, "experiment")
    except Problem as problem:
        raise BadInput(str(problem)) from None
    document = Document(file)
    document.values.setdefault("name", file.stem.strip()[:80])
    _write_out(document)
    for assignment in overrides:
        document.override(assignment)
        _write_out(document)
    try:
        experiment = Experiment.model_validate(document.values)
    except ValidationError as error:
        # A default that depends on a faulty value is no fault of its own.
        faults = [each for each in error.errors() if each["type"] != "default_factory_not_called"]
        messages = dict.fromkeys(str(document.fault(*_explain(fault))) for fault in faults[:10])
        raise BadInput("\n".join(messages)) from None
    workload = _with_files(experiment.workload, document, ("workload",))
    return experiment.model_copy(update={"workload": workload})


def dump_experiment(experiment: Experiment) -> str:
    """YAML with every default filled in, which loads as the same experiment."""
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style = None
    yaml.width = 1000
    yaml.dump(experiment.model_dump(mode="json", exclude_none=True), text)
    return text.getvalue()


def _write_out(document: Document) -> None:
    """Replace references and short forms by what they stand for, so `--set` can reach inside."""
    values = document.values
    if isinstance(name := values.get("topology"), str):
        try:
            file = _find(name, document.folder(("topology",)), bundled.TOPOLOGIES, "topology")
        except Problem as problem:
            raise document.fault(("topology",), str(problem)) from None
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


def _with_files(workload: Workload, document: Document, at: KeyPath) -> Workload:
    found: dict[str, object] = {}
    try:
        found["job"] = _job(workload.job, document.folder((*at, "job")))
    except Problem as problem:
        raise document.fault((*at, "job"), str(problem)) from None
    if not isinstance(workload.input, Generated):
        files: list[str] = []
        for position, pattern in enumerate(workload.input):
            where = (*at, "input", position)
            try:
                files += _input_files(pattern, document.folder(where))
            except Problem as problem:
                raise document.fault(where, str(problem)) from None
        found["input"] = tuple(files)
    return workload.model_copy(update=found)


def _job(name: str, folder: Path) -> str:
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
    for function in ("map(line)", "reduce(key, values)"):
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
