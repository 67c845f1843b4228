"""Estimate pi by throwing darts at a quarter circle: much computing, and little data to move."""

from collections.abc import Iterator
from random import Random

DARTS_PER_CHARACTER = 50  # so a task's work follows the size of its input


def map(line: str) -> Iterator[tuple[str, tuple[int, int]]]:
    random = Random(line).random  # seeded by the input, so that replicas agree
    darts = DARTS_PER_CHARACTER * (len(line) + 1)
    yield "pi", (sum(random() ** 2 + random() ** 2 < 1 for _ in range(darts)), darts)


def combine(key: str, rounds: Iterator[list[int]]) -> Iterator[tuple[str, tuple[int, int]]]:
    all_hits = all_darts = 0
    for hits, darts in rounds:
        all_hits += hits
        all_darts += darts
    yield key, (all_hits, all_darts)


def reduce(key: str, rounds: Iterator[list[int]]) -> Iterator[tuple[str, float]]:
    for _, (hits, darts) in combine(key, rounds):
        yield key, 4 * hits / darts
