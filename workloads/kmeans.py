"""Cluster points around the centres in `centres.txt`, in rounds. Each line is a point's numbers.

Give that file as `files` and as `feedback`. Each of its lines is a name and a centre's numbers.
"""

import re
from collections.abc import Iterator
from functools import cache
from math import dist

from testbed import increment_counter

Point = list[float]
_announced: set[str] = set()


def numbers(text: str) -> Point:
    return [float(each) for each in re.findall(r"[^][\s,;]+", text)]


@cache
def centres() -> dict[str, Point]:
    with open("centres.txt", encoding="utf-8-sig") as lines:
        named = (line.split(maxsplit=1) for line in sorted(lines) if line.strip())
        return {name: numbers(rest) for name, rest in named}


def map(line: str) -> Iterator[tuple[str, Point]]:
    """A value is a number of points, and then their sum."""
    for name in sorted(centres().keys() - _announced):  # or a centre with no points would be lost
        _announced.add(name)
        yield name, [0.0] * (1 + len(centres()[name]))
    if point := numbers(line):
        yield min(centres(), key=lambda name: dist(point, centres()[name])), [1.0, *point]


def combine(name: str, values: Iterator[Point]) -> Iterator[tuple[str, Point]]:
    total = next(values)
    for value in values:
        total = [a + b for a, b in zip(total, value, strict=True)]
    yield name, total


def reduce(name: str, values: Iterator[Point]) -> Iterator[tuple[str, Point]]:
    _, (points, *sums) = next(combine(name, values))
    centre = [each / points for each in sums] if points else centres()[name]
    increment_counter("kmeans", "moved", dist(centre, centres()[name]) > 1e-9)
    yield name, centre
