"""Samples every node's CPU and link counters ten times a second, and watches the machine."""

import threading
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import psutil

from testbed.emulation.cgroups import Cgroups, CpuCounter
from testbed.emulation.fidelity import Strain, Verdict
from testbed.emulation.network import Network
from testbed.emulation.saturation import Saturation
from testbed.emulation.starvation import Starvation
from testbed.events import Record
from testbed.results.samples import SAMPLE_SECONDS, Sample, SampleLog

_LATE_SECONDS = SAMPLE_SECONDS / 2
_SAMPLES_A_REVIEW = 5


class Life(NamedTuple):
    """One container of a node."""

    tasks: CpuCounter
    whole: CpuCounter
    starvation: Starvation


class Meter:
    def __init__(
        self, log: SampleLog, network: Network, now: Callable[[], float], record: Record
    ) -> None:
        self._log = log
        self._network = network
        self._now = now
        self._verdict = Verdict(record)
        self._nodes: dict[int, tuple[str, list[Life]]] = {}
        self.forget_set_up()
        self._least_free, self._swapped = psutil.virtual_memory().total, psutil.swap_memory().sin
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_sampling, name="meter", daemon=True)

    def add(self, number: int, name: str, cgroups: Cgroups) -> None:
        """A restarted node is added again, and its counters go on from where they were."""
        life = Life(*cgroups.counters(), Starvation(cgroups))
        self._nodes.setdefault(number, (name, []))[1].append(life)

    def forget_set_up(self) -> None:
        """Starting the nodes takes all of the machine, and is no part of the experiment."""
        self._samples = self._late_samples = 0
        self._saturation = Saturation()

    def __enter__(self) -> None:
        self._sample()
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._sample()
        self._review(final=True)

    def _keep_sampling(self) -> None:
        for turn in count(1):
            due = (self._now() // SAMPLE_SECONDS + 1) * SAMPLE_SECONDS
            if self._stopping.wait(due - self._now()):
                return
            self._sample()
            missed = max(0, int((lateness := self._now() - due) / SAMPLE_SECONDS))
            self._samples += 1 + missed
            self._late_samples += (lateness > _LATE_SECONDS) + missed
            if not turn % _SAMPLES_A_REVIEW:
                self._review(final=False)

    def _sample(self) -> None:
        links = self._network.byte_counters()
        for number, (name, lives) in sorted(self._nodes.items()):
            tasks = whole = 0.0
            for life in lives:
                tasks, whole = tasks + life.tasks.seconds(), whole + life.whole.seconds()
            self._log.write(Sample(self._now(), name, tasks, whole, *links[number]))
        self._log.flush()

    def _review(self, final: bool) -> None:
        used = starved = 0.0
        agents, saturation = {}, self._saturation
        for number, (_, lives) in list(self._nodes.items()):
            tasks = [life.tasks.seconds() for life in lives]
            lives[-1].starvation.update(tasks[-1])
            used += sum(tasks)
            starved += sum(life.starvation.lost for life in lives)
            agents[number] = lives[-1].whole.seconds() - tasks[-1]
        saturation.update(self._now(), agents)
        self._least_free = min(self._least_free, psutil.virtual_memory().available)
        memory = self._least_free, psutil.swap_memory().sin - self._swapped
        samples, packets = (self._samples, self._late_samples), self._network.packet_counts()
        seconds = saturation.seconds, saturation.saturated_seconds
        self._verdict.review(Strain(used, starved, *samples, *packets, *memory, *seconds), final)
