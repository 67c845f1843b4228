"""`samples.csv`: raw counters, a row a node and sample. Between rows a counter grows evenly."""

import csv
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from testbed.storage import LOG_BUFFER_BYTES, writing

Array = NDArray[np.float64]

SAMPLE_SECONDS = 0.1  # on containers


class Sample(NamedTuple):
    time: float
    node: str
    cpu_seconds: float  # real CPU time of the node's tasks
    container_cpu_seconds: float  # the same with Ray and the BOINC client
    sent_bytes: int  # on its link, with headers
    received_bytes: int


class Series(NamedTuple):
    """One node's samples."""

    time: Array
    cpu_seconds: Array
    container_cpu_seconds: Array
    sent_bytes: Array
    received_bytes: Array


class SampleLog:
    def __init__(self, path: Path) -> None:
        self._file = path.open("w", LOG_BUFFER_BYTES, encoding="utf-8", newline="")
        self._write = csv.writer(self._file, lineterminator="\n").writerow
        self._write(Sample._fields)

    def flush(self) -> None:
        with writing(self._file.name):
            self._file.flush()

    def close(self) -> None:
        with writing(self._file.name):
            self._file.close()

    def write(self, sample: Sample) -> None:
        time, node, cpu, container, sent, received = sample
        # A spreadsheet would take these for the start of a formula.
        name = f"'{node}" if node[0] in "=+-@'" else node
        self._write((f"{time:.6f}", name, f"{cpu:.6f}", f"{container:.6f}", sent, received))


def parse_samples(lines: Iterable[str]) -> Iterator[Sample]:
    for time, node, cpu, container, sent, received in csv.reader(lines):
        if time != "time":
            name = node.removeprefix("'")
            yield Sample(float(time), name, float(cpu), float(container), int(sent), int(received))


def read_series(path: Path) -> dict[str, Series]:
    with path.open(encoding="utf-8", newline="") as lines:
        return parse_series(lines)


def parse_series(lines: Iterable[str]) -> dict[str, Series]:
    rows: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    for time, node, cpu, container, sent, received in csv.reader(lines):
        if time != "time":
            rows[node].extend(map(float, (time, cpu, container, sent, received)))
    return {
        node.removeprefix("'"): Series(*np.frombuffer(flat).reshape(-1, len(Series._fields)).T)
        for node, flat in rows.items()
    }
