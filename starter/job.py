"""How many words are there of each length?"""

from collections.abc import Iterator


def map(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield str(len(word)), 1


def reduce(length: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
    yield length, sum(counts)


combine = reduce  # optional: mappers add up their own output first
