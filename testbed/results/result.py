"""A finished run, as a program sees it."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from testbed.events import Event, read_events
from testbed.results.folder import RunFolder


class Result:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def summary(self) -> dict[str, Any]:
        """`summary.json`."""
        summary: dict[str, Any] = json.loads(RunFolder(self.folder).summary.read_bytes())
        return summary

    @property
    def output(self) -> dict[str, str]:
        """A single job's output lines, by key."""
        parts = sorted(RunFolder(self.folder).output.glob("part-*"))
        lines = b"".join(map(Path.read_bytes, parts)).decode().split("\n")[:-1]
        return {key: value for key, _, value in (line.partition("\t") for line in lines)}

    def events(self, name: str | None = None, **fields: object) -> list[Event]:
        """The events of this name whose fields have these values."""
        wanted = (fields | ({"event": name} if name else {})).items()
        return [
            each for each in read_events(RunFolder(self.folder).events) if wanted <= each.items()
        ]
