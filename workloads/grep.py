"""Find the lines that match the regular expression PATTERN, and how often each occurs."""

import os
import re
import sys
from collections.abc import Iterator

if "PATTERN" not in os.environ:
    sys.exit("grep needs a pattern. Add `parameters: {PATTERN: 'some.*thing'}` to the workload.")
matches = re.compile(os.environ["PATTERN"]).search


def map(line: str) -> Iterator[tuple[str, int]]:
    if matches(line):
        yield line.replace("\t", " "), 1  # a key can hold no tab


def reduce(line: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
    yield line, sum(counts)


combine = reduce
