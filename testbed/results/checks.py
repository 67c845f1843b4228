"""Checks on a finished run."""

import json
import math
import subprocess
import sys
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

from testbed.mapreduce.program import TASK_ENVIRONMENT
from testbed.results.audit import Check
from testbed.results.samples import Series
from testbed.results.tally import Tally
from testbed.staging import RealJob

OUTPUT = "output_equals_sequential_run"


def output_is_right(job: RealJob, parts: Iterable[Path]) -> Check:
    name = OUTPUT
    with TemporaryDirectory() as folder:
        reference = Path(folder, "reference")
        sequential = subprocess.run(
            [sys.executable, "-P", "-m", "testbed.mapreduce.sequential", job.file, reference],
            input=json.dumps([list(map(str, job.inputs)), job.settings.reduces > 0]),
            env=TASK_ENVIRONMENT,
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
        )
        if sequential.returncode:
            return Check(name, False, f"the sequential run failed:\n{sequential.stderr}")
        expected = _sorted_lines([reference])
    for wanted, found in zip_longest(expected, _sorted_lines(parts), fillvalue=b""):
        if wanted != found and not _equal_but_for_rounding(wanted, found):
            wanted_text, found_text = (line.decode()[:100] or None for line in (wanted, found))
            return Check(name, False, f"expected {wanted_text!r} and found {found_text!r}")
    return Check(name, True, f"all {len(expected):,} lines match a sequential run")


def links_carried_the_files(tally: Tally, series: Mapping[str, Series]) -> Check:
    """A file that went any other way than over the shaped links shows here."""
    name, payload, carried = "links_carried_the_files", 0, 0
    for node, samples in series.items():
        sent, received = int(samples.sent_bytes[-1]), int(samples.received_bytes[-1])
        for verb, files, link in (
            ("sent", tally.sent[node], sent),
            ("received", tally.received[node], received),
        ):
            if link < files:
                detail = f"{node} {verb} {files:,} bytes of files, but its link counted {link:,}"
                return Check(name, False, detail)
        payload, carried = payload + tally.sent[node], carried + sent
    return Check(name, True, f"links counted {carried:,} bytes for {payload:,} bytes of files")


def _sorted_lines(paths: Iterable[Path]) -> list[bytes]:
    return sorted(line for path in paths for line in path.read_bytes().split(b"\n")[:-1])


def _equal_but_for_rounding(wanted: bytes, found: bytes) -> bool:
    """A combiner adds floating-point numbers in another order, which changes their last digits."""
    (key, _, value), (found_key, _, found_value) = wanted.partition(b"\t"), found.partition(b"\t")
    try:
        return key == found_key and _close(json.loads(value), json.loads(found_value))
    except ValueError:
        return False


def _close(a: object, b: object) -> bool:
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_close(a[key], b[key]) for key in a)
    return type(a) is type(b) and a == b
