"""Where a real job's program starts: it unpacks the job, and runs one stage within its limits."""

import errno
import os
import sys
from collections.abc import Callable, Iterable
from types import FrameType, ModuleType
from typing import Any

from testbed.mapreduce import task
from testbed.mapreduce.job import JobError, load_job
from testbed.mapreduce.limits import OUT_OF_MEMORY, Limits, lift_memory_limit, run_within
from testbed.mapreduce.pacing import keep_pace
from testbed.mapreduce.shuffle import inputs

# No file of a task may outgrow this, so a job that never stops writing cannot fill the disk.
_FILE_BYTES, _FILE_BYTES_PER_INPUT_BYTE = 10**9, 20


def main(
    read: Callable[[str], bytes],
    *,
    entry: str | tuple[str, str],
    files: list[str],
    parameters: dict[str, str],
    limits: tuple[float, int],
    stage: str,
    options: dict[str, Any],
    cost: tuple[float, float] | None = None,
) -> None:
    """`read` gives a member of the program's archive. `cost` is a paced task's."""
    folder = os.getcwd()
    home = os.path.join(folder, "job")  # apart, so that a shipped file may have any name
    input_bytes = sum(map(os.path.getsize, inputs(folder)))
    most = Limits(*limits, _FILE_BYTES + _FILE_BYTES_PER_INPUT_BYTE * input_bytes)

    def work() -> int:
        try:
            _unpack(read, files, home)
            os.chdir(home)
            os.environ["PATH"] = os.environ.get("PATH", os.defpath) + os.pathsep + home
            os.environ.update(parameters)
            _run(entry, stage, folder, options)
        except BaseException as error:
            lift_memory_limit()
            print(_explain(error, home, most), file=sys.stderr)
            return OUT_OF_MEMORY if isinstance(error, MemoryError) else 1
        return 0

    def show_stack(_: int, frame: FrameType | None) -> None:
        frames = _users_frames(_traceback(home).extract_stack(frame), home)
        os.write(2, f"It was here when it was stopped:\n{frames}".encode() if frames else b"")

    if status := run_within(most, work, show_stack):
        sys.exit(status)
    keep_pace(cost[0] + cost[1] * input_bytes if cost else None)


def _unpack(read: Callable[[str], bytes], files: list[str], home: str) -> None:
    os.mkdir(home)
    for name in files:
        os.makedirs(os.path.dirname(path := os.path.join(home, name)), exist_ok=True)
        with open(path, "wb") as file:
            file.write(read(f"job/{name}"))
        os.chmod(path, 0o755)


def _run(entry: str | tuple[str, str], stage: str, folder: str, options: dict[str, Any]) -> None:
    # Each task imports only what it needs.
    if stage == "reference":
        from testbed.mapreduce import sequential
    job: object
    runner: ModuleType
    if isinstance(entry, str):
        sys.path.insert(0, os.getcwd())  # only now: a neighbour may be named like one of ours
        job, runner = load_job(entry), task
    else:
        from testbed.mapreduce import streaming

        job, runner = streaming.StreamingJob(*entry), streaming
    getattr(sequential if stage == "reference" else runner, f"run_{stage}")(job, folder, **options)


def _explain(error: BaseException, home: str, limits: Limits) -> str:
    """The user's own traceback, with none of our frames above it."""
    if isinstance(error, JobError):
        return str(error)
    if isinstance(error, SystemExit):
        if isinstance(error.code, int | None):
            return f"The job exited with status {error.code or 0} before its end."
        return str(error.code)
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith(home):
        frames = frames.tb_next
    lines = _traceback(home).format_exception(type(error), error, frames)
    if isinstance(error, OSError) and error.errno == errno.EFBIG:
        lines.append(f"The job wrote over {limits.file / 1e6:,.0f} MB to a file. Does it ever end?")
    return "".join(lines).replace(home + os.sep, "").rstrip()


def _users_frames(stack: Iterable[Any], home: str) -> str:
    own = [frame for frame in stack if frame.filename.startswith(home)]
    return "".join(_traceback(home).format_list(own)).replace(home + os.sep, "")


def _traceback(home: str) -> Any:
    """Python's module, which is slow to import, and whose own imports the job must not shadow."""
    sys.path[:] = [path for path in sys.path if path != home]
    import traceback

    return traceback
