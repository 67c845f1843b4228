"""Count how often each word occurs. Words are split at white space and keep their case."""

from collections.abc import Iterator


def map(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def reduce(word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
    yield word, sum(counts)


# Sums can be taken in parts, so mappers may reduce their own output before sending it.
combine = reduce
