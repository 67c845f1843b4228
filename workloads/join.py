"""Join the lines of two or more files or jobs on the text before their first tab.

It is an inner join of `SOURCES` sources, two by default. They appear in the order of their names.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

SOURCES = int(os.environ.get("SOURCES", "2"))


def map(line: str, source: str) -> Iterator[tuple[str, tuple[str, str]]]:
    key, _, rest = line.partition("\t")
    if line:
        yield key, (source, rest)


def reduce(key: str, values: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    by_source = defaultdict(list)
    for source, rest in values:
        by_source[source].append(rest)
    if len(by_source) > SOURCES:
        raise ValueError(f"{key!r} is in {len(by_source)} sources. Set the parameter SOURCES.")
    if len(by_source) == SOURCES:
        for row in product(*(by_source[source] for source in sorted(by_source))):
            yield key, "\t".join(row)
