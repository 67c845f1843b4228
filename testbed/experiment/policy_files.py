"""Makes the paths of a user's policy absolute."""

import ast
from pathlib import Path

from testbed.experiment.document import Document
from testbed.experiment.job_files import listed_paths
from testbed.experiment.paths import find, reporting_errors
from testbed.experiment.scheduler import Scheduler, is_file


def with_policy_files(scheduler: Scheduler, document: Document) -> Scheduler:
    name = str(_policy_file(scheduler.name, document).resolve())
    files = listed_paths(scheduler.files, document, ("scheduler",))
    return scheduler.model_copy(update={"name": name, "files": files})


def leave_files_to_a_class_that_takes_them(document: Document) -> None:
    """Like any other key beside `name`, `files` is an argument if the class has one so named."""
    written = document.values.get("scheduler")
    if not (isinstance(written, dict) and is_file(written.get("name")) and "files" in written):
        return
    options = written.get("options") or {}
    is_free = isinstance(options, dict) and "files" not in options
    if is_free and _takes_files(_policy_file(written["name"], document)):
        written["options"] = options | {"files": written.pop("files")}


def _policy_file(name: str, document: Document) -> Path:
    with reporting_errors(document, "scheduler", "name") as folder:
        return find(name, folder, {}, "policy")


def _takes_files(file: Path) -> bool:
    """Read, not run. A class with no base is no policy."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return False  # loading it will say what is wrong
    classes = (each for each in ast.walk(tree) if isinstance(each, ast.ClassDef) and each.bases)
    for member in (member for each in classes for member in each.body):
        match member:
            case ast.AnnAssign(target=ast.Name(id="files")):  # of a dataclass
                return True
            case ast.FunctionDef(name="__init__", args=parameters):
                if any(each.arg == "files" for each in parameters.args + parameters.kwonlyargs):
                    return True
    return False
