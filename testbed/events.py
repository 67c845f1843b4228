"""`events.jsonl`: one JSON object a line, with a `time` and an `event`. See docs/run-folder.md."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

Event = dict[str, Any]

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Record(Protocol):
    def __call__(self, event: str, **fields: object) -> object: ...


class EventLog:
    """Appends events. Unbuffered, each is one write, so many processes can share the file."""

    def __init__(self, path: Path, now: Callable[[], float], buffered: bool = False) -> None:
        self._file = path.open("ab", buffering=-1 if buffered else 0)
        self._now = now

    def record(self, event: str, **fields: object) -> Event:
        entry = {"time": round(self._now(), 6), "event": event, **fields}
        self._file.write(f"{_encode(entry)}\n".encode())
        return entry

    def close(self) -> None:
        self._file.close()


def read_events(path: Path) -> Iterator[Event]:
    with path.open(encoding="utf-8", newline="\n") as lines:
        yield from map(json.loads, lines)


def sort_events(path: Path) -> None:
    """Put a log in time order: processes that share it can append a moment out of turn."""
    lines = sorted(path.read_bytes().splitlines(True), key=lambda line: json.loads(line)["time"])
    ordered = path.with_suffix(".sorted")
    ordered.write_bytes(b"".join(lines))
    ordered.replace(path)
