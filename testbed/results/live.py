"""Follows a run's record while it is being written."""

import json
from collections import defaultdict, deque
from pathlib import Path

from testbed import power
from testbed.experiment import Experiment
from testbed.results.folder import RunFolder
from testbed.results.samples import Sample, parse_samples
from testbed.results.tally import Tally


class LiveRun:
    def __init__(self, experiment: Experiment, folder: RunFolder) -> None:
        self.experiment = experiment
        self.tally = Tally()
        self._events, self._samples = Tail(folder.events), Tail(folder.samples)
        self._window: defaultdict[str, deque[Sample]] = defaultdict(deque)

    def read_events(self) -> None:
        for line in self._events.new_lines():
            self.tally.add(json.loads(line))

    def read_samples(self) -> None:
        for sample in parse_samples(self._samples.new_lines()):
            window = self._window[sample.node]
            window.append(sample)
            while len(window) > 2 and window[1].time <= sample.time - self.experiment.power.window:
                window.popleft()

    def latest(self) -> list[Sample]:
        return [window[-1] for window in self._window.values()]

    def currents(self) -> dict[str, float]:
        """Each client's modelled current over the last window."""
        loads = {}
        for node in self.experiment.topology.clients:
            if (window := self._window.get(node.name)) and window[-1].time > window[0].time:
                first, last = window[0], window[-1]
                busy = (last.cpu_seconds - first.cpu_seconds) / (last.time - first.time)
                loads[node.name] = busy / self.experiment.capacity(node)
        amperes = power.current(list(loads.values()), self.experiment.power)
        off = {node: 0.0 for node, times in self.tally.switches.items() if len(times) % 2}
        return dict(zip(loads, amperes.tolist(), strict=True)) | off


class Tail:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0

    def new_lines(self) -> list[str]:
        with self._path.open("rb") as file:
            file.seek(self._position)
            data = file.read()
        whole = data[: data.rfind(b"\n") + 1]
        self._position += len(whole)
        return whole.decode().split("\n")[:-1]
