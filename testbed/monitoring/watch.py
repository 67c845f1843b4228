"""Keeps up with a run's events and samples, and meters its power as they come."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import floor, inf

import numpy as np

from testbed.experiment import Experiment
from testbed.power import equations
from testbed.power.meter import PowerMeter
from testbed.results.folder import RunFolder
from testbed.results.live import LiveRun, Tail
from testbed.samples import Sample, Series, parse_samples

_STACK_FIGURES = {
    "servers": equations.server_power,
    "stack_loss": equations.stack_loss,
    "conventional_loss": equations.conventional_loss,
}


class Watch:
    def __init__(
        self, experiment: Experiment, folder: RunFolder, mode: str, jobs: int, dilation: float = 1
    ) -> None:
        self.run = LiveRun(experiment, folder)
        self.folder, self.mode, self.jobs, self.dilation = folder, mode, jobs, dilation
        self.status = "running"
        self.clock = 0.0  # the time of the newest sample
        self.latest: dict[str, Sample] = {}
        self.metered_seconds = 0.0
        self.joules: defaultdict[str, float] = defaultdict(float)
        self._experiment, self._window = experiment, experiment.power.window
        self._tail = Tail(folder.samples)
        self._recent: defaultdict[str, list[Sample]] = defaultdict(list)
        self._known = -inf  # every node's CPU time is known up to here

    def read(self, status: str) -> None:
        self.status = status
        # Samples first, so that the meter never passes an end whose event it has yet to read.
        for sample in parse_samples(self._tail.new_lines()):
            self._recent[sample.node].append(sample)
            self.latest[sample.node], self.clock = sample, max(self.clock, sample.time)
        self.run.read_events()
        if all(node.name in self.latest for node in self._experiment.topology.clients):
            self._known = max(self._known, self._horizon())
            self._integrate()

    @property
    def job_states(self) -> Counter[str]:
        jobs = self.run.tally.jobs.values()
        finished = sum(job.finished is not None for job in jobs)
        return Counter(
            waiting=self.jobs - len(jobs), started=len(jobs) - finished, finished=finished
        )

    def currents(self, nodes: Sequence[str]) -> dict[str, float]:
        """Over the last window."""
        if self._known == -inf:
            return {}
        amperes, _ = self._meter(nodes, self._known - self._window, self._known).currents(nodes)
        return dict(zip(nodes, amperes[:, 0].tolist(), strict=True))

    def _horizon(self) -> float:
        if self.status != "running":
            return inf
        if self.mode == "emulated":
            return min(self.latest[node.name].time for node in self._experiment.topology.clients)
        # The twin samples a node when its pace changes, so a busy node's CPU time is known late.
        now = min(self.clock, self.run.tally.time)
        busy = [
            self.latest[task.node].time
            for task, computation in self.run.tally.tasks.computations
            if computation.ended >= now and task.node in self.latest
        ]
        return min([now, *busy])

    def _integrate(self) -> None:
        """Meter whole windows, over the summary's span: from the first counted job to the end."""
        tally, warm_up = self.run.tally, getattr(self._experiment.workload, "warm_up", 0)
        metered = self._known
        if counted := list(tally.jobs.values())[warm_up:]:
            metered = counted[0].submitted + self.metered_seconds
            over = self.status != "running" or self.job_states["finished"] == self.jobs
            if over and self._known >= tally.ended:
                seconds = tally.ended - metered
            else:
                seconds = floor((self._known - metered) / self._window) * self._window
            if seconds > 1e-6:
                self._add(metered, metered + seconds)
                self.metered_seconds += seconds
        for samples in self._recent.values():
            needed = min(metered, self._known - self._window)
            del samples[: max(0, bisect_right(samples, needed, key=lambda each: each.time) - 1)]

    def _add(self, start: float, end: float) -> None:
        nodes = [node.name for node in self._experiment.topology.clients]
        meter, model = self._meter(nodes, start, end), self._experiment.power
        for stack in model.stacks(nodes):
            amperes, seconds = meter.currents(stack)
            for name, watts in _STACK_FIGURES.items():
                self.joules[name] += float(watts(amperes, model) @ seconds)
        for node in model.unstacked(nodes):
            amperes, seconds = meter.currents([node])
            self.joules["unstacked"] += float(equations.server_power(amperes, model) @ seconds)

    def _meter(self, nodes: Sequence[str], start: float, end: float) -> PowerMeter:
        series = {
            node: Series(*np.array([(time, *rest) for time, _, *rest in self._recent[node]]).T)
            for node in nodes
        }
        return PowerMeter(self._experiment, series, start, end, self.run.tally.switches)
