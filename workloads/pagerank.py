"""Rank pages by their links, in rounds. Each line is a page, and then pages that it links to.

The first round gathers each page's links, and each later one passes rank along them. A page's
output is `[rank, links]`. Divided by their sum, the ranks are those of the usual PageRank.
"""

import json
import os
from collections.abc import Iterator
from typing import Any

from testbed import increment_counter

DAMPING = float(os.environ.get("DAMPING", "0.85"))
TOLERANCE = float(os.environ.get("TOLERANCE", "1e-4"))  # for the counter `pagerank.changed`


def map(line: str) -> Iterator[tuple[str, Any]]:
    page, _, state = line.partition("\t")
    if state.startswith("["):
        rank, links = json.loads(state)
        yield page, {"rank": rank, "links": links}
        for target in links:
            yield target, rank / len(links)
    elif names := line.partition("#")[0].split():
        yield names[0], {"links": names[1:]}
        for target in names[1:]:
            yield target, {"links": []}


def reduce(page: str, values: Iterator[Any]) -> Iterator[tuple[str, Any]]:
    before, received, links = None, 0.0, set()
    for value in values:
        if isinstance(value, dict):
            before = value.get("rank")
            links.update(value["links"])
        else:
            received += value
    rank = 1.0 if before is None else 1 - DAMPING + DAMPING * received
    increment_counter(
        "pagerank", "changed", before is None or abs(rank - before) > TOLERANCE * rank
    )
    yield page, [rank, sorted(links)]
