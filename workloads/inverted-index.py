"""List the documents in which each word occurs. A line is a document's name and then its text."""

from collections.abc import Iterator


def map(line: str) -> Iterator[tuple[str, list[str]]]:
    words = line.split()
    for word in set(words[1:]):
        yield word, [words[0]]


def reduce(word: str, lists: Iterator[list[str]]) -> Iterator[tuple[str, list[str]]]:
    yield word, sorted({document for documents in lists for document in documents})


combine = reduce
