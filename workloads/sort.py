"""Sort lines by the text before their first tab. With `partition: range`, the order is total."""

from collections.abc import Iterator


def map(line: str) -> Iterator[tuple[str, str]]:
    key, _, rest = line.partition("\t")
    yield key, rest


def reduce(key: str, values: Iterator[str]) -> Iterator[tuple[str, str]]:
    for rest in values:
        yield key, rest
