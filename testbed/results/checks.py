"""Checks on a finished run."""

import json
import math
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

from testbed.mapreduce.program import build_program, run_program, stderr_of
from testbed.results.audit import Check
from testbed.results.samples import Series
from testbed.results.tally import Tally
from testbed.staging import RealJob

OUTPUT = "output_equals_sequential_run"


def output_is_right(job: RealJob, parts: Iterable[Path]) -> Check:
    name = OUTPUT
    settings = job.settings
    # It does the work of all the tasks, so it has the time of them all.
    seconds = settings.time_limit * (settings.maps + settings.reduces)
    package = job.package._replace(time_limit=seconds)
    with TemporaryDirectory(dir=job.text.parent) as temporary:
        folder = Path(temporary)
        program, reference = folder / "program", folder / "out_0"
        program.write_bytes(build_program(package, "reference", reduces=settings.reduces))
        (folder / "in_0").hardlink_to(job.text)
        if run_program(program, folder) or not reference.exists():
            return Check(name, False, f"the sequential run failed:\n{stderr_of(folder)}")
        expected, printed = _sorted_lines([reference]), stderr_of(folder)
    for wanted, found in zip_longest(expected, _sorted_lines(parts), fillvalue=b""):
        if wanted != found and not _equal_but_for_rounding(wanted, found):
            detail = (
                f"expected {_shown(wanted)} and found {_shown(found)}. Nodes lie, or the job's "
                "output changes from run to run, or with its splits or its combiner."
            )
            return Check(name, False, detail + f" It printed:\n{printed[-1000:]}" * bool(printed))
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


def _shown(line: bytes) -> str:
    return repr(line[:100].decode(errors="replace")) if line else "no line"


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
