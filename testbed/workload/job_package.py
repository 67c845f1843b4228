"""Which files travel with a job: its Python file, the neighbours that it imports, and `files`."""

import ast
from collections.abc import Iterator
from pathlib import Path

from testbed import bundled
from testbed.errors import BadInput
from testbed.experiment.workload import Commands, Job
from testbed.mapreduce.program import Package

MAX_SHIPPED_BYTES = 100_000_000


def pack(job: Job) -> tuple[Package, dict[str, Path]]:
    """The job as it travels, and where each of its files came from."""
    entry: str | tuple[str, str]
    found: list[tuple[Path, Path]] = []  # each file, and the folder that its name starts from
    if isinstance(job.job, Commands):
        entry = job.job.mapper, job.job.reducer or ""
    else:
        file = bundled.JOBS.get(job.job, Path(job.job))
        entry = file.name
        found += [(module, file.parent) for module in _with_neighbours(file)]
    for path in map(Path, job.files):
        found += [(each, path.parent) for each in _visible_files(path)]
    sources: dict[str, Path] = {}
    for path, root in found:
        name = path.relative_to(root).as_posix()
        if not (other := sources.setdefault(name, path)).samefile(path):
            raise BadInput(f"workload.files: {other} and {path} would both be {name}. Rename one.")
    if (size := sum(path.stat().st_size for path in sources.values())) > MAX_SHIPPED_BYTES:
        raise BadInput(
            f"workload.files: they hold {size / 1e6:,.0f} MB, and the limit is "
            f"{MAX_SHIPPED_BYTES / 1e6:.0f} MB. Give large data as `input`."
        )
    files = {name: _read(path) for name, path in sources.items()}
    return Package(entry, files, job.parameters, job.time_limit, job.memory_limit), sources


def _with_neighbours(file: Path) -> list[Path]:
    """A file, and the modules and whole packages beside it that it imports, however indirectly."""
    modules = [file]
    for module in modules:  # which grows
        for name in _imported(module):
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
