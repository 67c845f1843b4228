"""Counts words by their length. It needs a neighbour, a parameter and a listed file."""

import os
from pathlib import Path

from cleaning import words

IGNORED = Path("ignored.txt").read_text().split()


def map(line):
    for word in words(line):
        if len(word) >= int(os.environ["SHORTEST"]) and word not in IGNORED:
            yield str(len(word)), {"words": 1}


def combine(length, counts):
    yield length, {"words": sum(count["words"] for count in counts)}


reduce = combine
