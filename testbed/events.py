"""`events.jsonl`: one JSON object a line, with a `time` and an `event`. See docs/run-folder.md."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from pydantic_core import from_json, to_json  # several times as fast as the standard library

Event = dict[str, Any]

STAGES = ("setup", "map", "reduce", "cleanup")
# The events on which a fault can fire.
TRIGGERS = (
    *(
        f"{stage}_{step}"
        for stage in STAGES
        for step in ("created", "started", "finished", "validated")
    ),
    *(f"task_{state}" for state in ("sent", "returned", "valid", "invalid", "failed", "late")),
    *("job_submitted", "job_finished", "downloaded", "download_failed", "uploaded"),
    *("map_lost", "map_recomputed", "hosting_stopped", "node_killed", "node_restarted"),
)
EVENTS = (
    *TRIGGERS,
    *("network_built", "node_started", "node_joined", "node_lost", "job_failed", "run_stopped"),
    *("task_cancelled", "map_cut", "fell_back", "fault_fired", "fault_ended", "result_corrupted"),
    *(f"stack_{state}" for state in ("on", "draining", "off", "waking")),
    *(f"machine_{step}" for step in ("strained", "recovered", "measured")),
)


def has_node(event: str) -> bool:
    return not event.endswith(("_created", "map_lost")) and not event.startswith("job_")


class Record(Protocol):
    def __call__(self, event: str, **fields: object) -> object: ...


class EventLog:
    """Appends events. Unbuffered, each is one write, so many processes can share the file."""

    def __init__(self, path: Path, now: Callable[[], float], buffered: bool = False) -> None:
        self._file = path.open("ab", buffering=-1 if buffered else 0)
        self._now = now

    def record(self, event: str, **fields: object) -> Event:
        entry = {"time": round(self._now(), 6), "event": event, **fields}
        self._file.write(to_json(entry) + b"\n")
        return entry

    def close(self) -> None:
        self._file.close()


def read_events(path: Path) -> Iterator[Event]:
    with path.open("rb") as lines:
        yield from map(from_json, lines)


def sort_events(path: Path) -> None:
    """Put a log in time order: processes that share it can append a moment out of turn."""
    lines = sorted(path.read_bytes().splitlines(True), key=lambda line: from_json(line)["time"])
    ordered = path.with_suffix(".sorted")
    ordered.write_bytes(b"".join(lines))
    ordered.replace(path)
