"""Which files travel with a job or a policy: its own, the neighbours it imports, and `files`."""

import ast
from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from testbed import bundled
from testbed.errors import BadInput, suggest
from testbed.experiment.scheduler import Scheduler, is_file
from testbed.experiment.streaming import Commands
from testbed.experiment.workload import Job
from testbed.mapreduce.job import PARTITION_PARAMETERS
from testbed.mapreduce.program import Package
from testbed.scheduling.loader import make_policy
from testbed.scheduling.surroundings import is_ours_or_pythons

MAX_SHIPPED_BYTES = 100_000_000


def pack(job: Job) -> tuple[Package, dict[str, Path]]:
    """The job as it travels, and where each of its files came from."""
    entry: str | tuple[str, str]
    if isinstance(job.job, Commands):
        entry, modules = (job.job.mapper, job.job.reducer or ""), []
    else:
        file = bundled.JOBS.get(job.job, Path(job.job))
        entry, modules = file.name, _with_neighbours(file)
    sources = _sources(modules, job.files, "workload.files", "Give large data as `input`.")
    files = {name: _read(path) for name, path in sources.items()}
    return Package(entry, files, job.parameters, job.time_limit, job.memory_limit), sources


class Step(NamedTuple):
    """A map stage and perhaps a reduce stage. Each step of a job reads the output of the last."""

    package: Package
    has_reducer: bool


def steps_of(job: Job) -> list[Step]:
    package = pack(job)[0]._replace(feedback=job.feedback)
    if job.feedback and job.feedback not in package.files:
        fix = suggest(job.feedback, package.files)
        raise BadInput(f"workload.feedback: '{job.feedback}' is not among the job's `files`. {fix}")
    if job.partition == "range" and parameters_of(package, "partition") == PARTITION_PARAMETERS:
        raise BadInput(f"workload.partition: {job.label} has a `partition` of its own. Remove one.")
    return [Step(package, job.reduces > 0)]


def parameters_of(package: Package, function: str) -> tuple[str, ...] | None:
    """Those of a function that a Python job plainly defines."""
    if not isinstance(package.entry, str):
        return None
    for node in reversed(ast.parse(package.files[package.entry]).body):
        if isinstance(node, ast.FunctionDef) and node.name == function and not node.decorator_list:
            return tuple(each.arg for each in (*node.args.posonlyargs, *node.args.args))
    return None


def policy_files(scheduler: Scheduler) -> dict[str, Path]:
    """By their names in the policy's folder. A bundled policy has none."""
    if not is_file(scheduler.name):
        return {}
    modules = _with_neighbours(Path(scheduler.name), is_ours_or_pythons)
    return _sources(modules, scheduler.files, "scheduler.files", "List fewer.")


def copy_policy(scheduler: Scheduler, folder: Path) -> Path | None:
    """Gives the folder if it is needed, once the policy has been seen to load from it."""
    if not (files := policy_files(scheduler)):
        return None
    for name, source in files.items():
        (copy := folder / name).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(_read(source))
        copy.chmod(0o755)
    make_policy(scheduler, folder)
    return folder


def _sources(modules: list[Path], listed: Iterable[str], key: str, fix: str) -> dict[str, Path]:
    # Each file, and the folder that its name starts from.
    found = [(module, modules[0].parent) for module in modules]
    for path in map(Path, listed):
        found += [(each, path.parent) for each in _visible_files(path)]
    sources: dict[str, Path] = {}
    for path, root in found:
        name = path.relative_to(root).as_posix()
        if not (other := sources.setdefault(name, path)).samefile(path):
            raise BadInput(f"{key}: {other} and {path} would both be {name}. Rename one.")
    if (size := sum(path.stat().st_size for path in sources.values())) > MAX_SHIPPED_BYTES:
        raise BadInput(
            f"{key}: they hold {size / 1e6:,.0f} MB, and the limit is "
            f"{MAX_SHIPPED_BYTES / 1e6:.0f} MB. {fix}"
        )
    return sources


def _with_neighbours(file: Path, skip: Callable[[str], bool] = lambda name: False) -> list[Path]:
    """A file, and the modules and whole packages beside it that it imports, however indirectly."""
    modules = [file]
    for module in modules:  # which grows
        for name in filterfalse(skip, _imported(module)):
            beside = file.parent / f"{name}.py", *sorted((file.parent / name).glob("**/*.py"))
            modules += [path for path in beside if path.is_file() and path not in modules]
    return modules


def _imported(module: Path) -> Iterator[str]:
    try:
        tree = ast.parse(_read(module))
    except (SyntaxError, ValueError):
        return  # if the job does import it, Python will say what is wrong
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _visible_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for each in sorted(path.rglob("*")):
        parts = each.relative_to(path).parts
        if each.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
            yield each


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}. Make it readable.") from None
