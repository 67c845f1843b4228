"""Keeps up with a run's events and samples, and meters its power as they come."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import floor, inf
from typing import NamedTuple

import numpy as np

from testbed.experiment import Experiment
from testbed.power.accounts import carbon_grams, idle_joules
from testbed.power.meter import PowerFigures, PowerMeter
from testbed.results.figures import metering_start, run_meter
from testbed.results.folder import RunFolder
from testbed.results.live import LiveRun, Tail
from testbed.results.power import run_series
from testbed.samples import Sample, Series, parse_samples, parse_series


class _Account(NamedTuple):
    joules: dict[str, float]
    peak_watts: float
    grams: float | None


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
        self.peak_watts = 0.0
        self.carbon_grams = 0.0 if experiment.power.carbon else None  # None past the file's end
        self._experiment, self._window = experiment, experiment.power.window
        self._tail = Tail(folder.samples)
        self._recent: defaultdict[str, list[Sample]] = defaultdict(list)
        self._known = -inf  # every node's CPU time is known up to here

    def read(self, status: str) -> None:
        # Samples first, so that the meter never passes an end whose event it has yet to read.
        self.add(parse_samples(self._tail.new_lines()))
        self.run.read_events()
        self.update(status)

    def add(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self._recent[sample.node].append(sample)
            self.latest[sample.node], self.clock = sample, max(self.clock, sample.time)

    def update(self, status: str, known: float | None = None) -> None:
        """`known` is the time up to which it has every node's samples, if the caller can tell."""
        self.status = status
        if not all(node.name in self.latest for node in self._experiment.topology.clients):
            return
        if status == "running":
            self._known = max(self._known, self._horizon() if known is None else known)
            self._integrate()
        else:
            self._settle()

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
        tally, metered = self.run.tally, self._known
        if (start := metering_start(self._experiment, tally)) is not None:
            metered = start + self.metered_seconds
            over = self.job_states["finished"] == self.jobs > 0
            end = min(self._known, tally.ended) if over else self._known
            if (seconds := floor((end - metered) / self._window) * self._window) > 0:
                nodes = [node.name for node in self._experiment.topology.clients]
                part = self._account(self._meter(nodes, metered, metered + seconds), seconds)
                for name, joules in part.joules.items():
                    self.joules[name] += joules
                self.peak_watts = max(self.peak_watts, part.peak_watts)
                self.carbon_grams = (
                    None if part.grams is None else (self.carbon_grams or 0) + part.grams
                )
                self.metered_seconds += seconds
        for samples in self._recent.values():
            needed = min(metered, self._known - self._window)
            del samples[: max(0, bisect_right(samples, needed, key=lambda each: each.time) - 1)]

    def _settle(self) -> None:
        """Take the summary's figures, whose windows fit the run. A counter must never fall."""
        tally = self.run.tally
        if (start := metering_start(self._experiment, tally)) is not None:
            series = parse_series(Tail(self.folder.samples).new_lines())
            self.metered_seconds = max(self.metered_seconds, seconds := tally.ended - start)
            whole = self._account(run_meter(self._experiment, tally, series), seconds)
            for name, joules in whole.joules.items():
                self.joules[name] = max(self.joules[name], joules)
            self.peak_watts = whole.peak_watts
            self.carbon_grams = whole.grams and max(self.carbon_grams or 0, whole.grams)

    def _account(self, meter: PowerMeter, seconds: float) -> _Account:
        model, series = self._experiment.power, run_series(self._experiment, self.run.tally, meter)
        return _Account(
            _joules(meter.figures(), seconds) | {"idle_energy": idle_joules(meter.readings, model)},
            float(series.watts.max(initial=0)),
            carbon_grams(series, model.carbon.intensity) if model.carbon else None,
        )

    def _meter(self, nodes: Sequence[str], start: float, end: float) -> PowerMeter:
        series = {
            node: Series(*np.array([(time, *rest) for time, _, *rest in self._recent[node]]).T)
            for node in nodes
        }
        tally = self.run.tally
        return PowerMeter(self._experiment, series, start, end, tally.switches, tally.outages)


def _joules(figures: PowerFigures, seconds: float) -> dict[str, float]:
    return {
        "total_energy": figures["total_energy_joules"],
        "energy": figures["energy_joules"],
        "unstacked_energy": figures["unstacked_energy_joules"],
        "stack_loss": figures["stack_loss_watts"] * seconds,
        "conventional_loss": figures["conventional_loss_watts"] * seconds,
    }
