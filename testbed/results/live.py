"""Follows a run's record while it is being written."""

import os
from pathlib import Path

from testbed import events
from testbed.events.log import parse_event
from testbed.experiment import Experiment
from testbed.results.folder import RunFolder
from testbed.results.injected import with_injected
from testbed.results.tally import Tally


class LiveRun:
    def __init__(self, experiment: Experiment, folder: RunFolder) -> None:
        self.experiment = experiment
        self._events = Tail(folder.events)
        self._forget()

    def read_events(self) -> None:
        lines = self._events.new_lines()
        if self._events.began_again:
            self._forget()
        for line in lines:
            self.add(parse_event(line))

    def _forget(self) -> None:
        self.tally = Tally()
        self.down: set[str] = set()
        self.in_force: dict[int, list[str]] = {}  # by the fault's number, the nodes that it hit

    def add(self, event: events.Event) -> None:
        self.tally.add(event)
        match event:
            case events.NodeKilled() | events.NodeLost():
                self.down.add(event.node)
            case events.NodeRestarted():
                self.down.discard(event.node)
            case events.FaultInjected():
                self.experiment = with_injected(self.experiment, self.tally)
            case events.FaultFired():
                self.in_force[event.fault] = event.nodes
            case events.FaultEnded():
                del self.in_force[event.fault]


class Tail:
    """A file that is replaced, as the events are when they are sorted, is read from its start."""

    def __init__(self, path: Path) -> None:
        self.began_again = False  # in the last reading
        self._path = path
        self._inode: int | None = None
        self._position = 0

    def new_lines(self) -> list[str]:
        with self._path.open("rb") as file:
            inode = os.fstat(file.fileno()).st_ino
            self.began_again, self._inode = self._inode not in (None, inode), inode
            if self.began_again:
                self._position = 0
            file.seek(self._position)
            data = file.read()
        whole = data[: data.rfind(b"\n") + 1]
        self._position += len(whole)
        return whole.decode().split("\n")[:-1]
