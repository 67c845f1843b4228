"""A stage's program: the one executable file that clients download and run in a task's folder."""

import io
import os
import zipfile
from pathlib import Path

_MAIN = """\
from testbed.mapreduce.job import run_job_file
from testbed.mapreduce.task import run_{stage}

source = __loader__.get_data("job.py")
run_job_file({name!r}, source, lambda job: run_{stage}(job, ".", **{options!r}))
"""

# Sets of text iterate in the same order on every replica.
TASK_ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
TASK_ENVIRONMENT["PYTHONPATH"] = str(Path(__file__).parents[2])  # this very testbed
# Windows cannot start Python without this one.
TASK_ENVIRONMENT |= {name: os.environ[name] for name in ["SYSTEMROOT"] if name in os.environ}


def build_program(job_file: Path, stage: str, size: int, **options: int) -> bytes:
    """A Python zip application, padded to `size` bytes if it is smaller."""
    main = _MAIN.format(stage=stage, name=job_file.name, options=options)
    return _padded({"__main__.py": main.encode(), "job.py": job_file.read_bytes()}, size)


def build_burner(size: int) -> bytes:
    """The program of every modelled task."""
    return _padded({"__main__.py": b"from testbed.mapreduce.burning import main\nmain()\n"}, size)


def _padded(members: dict[str, bytes], size: int) -> bytes:
    # The stock client restarts a task that ends without this file.
    members["__main__.py"] += b"open('boinc_finish_called', 'w').write('0')\n"
    bare = _archive(members | {"padding": b""})
    return _archive(members | {"padding": bytes(max(0, size - len(bare)))})


def _archive(members: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    buffer.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # undated, so always the same bytes
    return buffer.getvalue()
