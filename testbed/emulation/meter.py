"""Samples every node's CPU and link counters ten times a second."""

import threading
from collections.abc import Callable

from testbed.emulation.cgroups import Cgroups, CpuCounter
from testbed.emulation.network import Network
from testbed.results.samples import SAMPLE_SECONDS, Sample, SampleLog


class Meter:
    def __init__(self, log: SampleLog, network: Network, now: Callable[[], float]) -> None:
        self._log = log
        self._network = network
        self._now = now
        self._nodes: dict[int, tuple[str, list[tuple[CpuCounter, CpuCounter]]]] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_sampling, daemon=True)

    def add(self, number: int, name: str, cgroups: Cgroups) -> None:
        """A restarted node is added again, and its counters go on from where they were."""
        self._nodes.setdefault(number, (name, []))[1].append(cgroups.counters())

    def __enter__(self) -> None:
        self._sample()
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._sample()

    def _keep_sampling(self) -> None:
        while not self._stopping.wait(SAMPLE_SECONDS - self._now() % SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        links = self._network.byte_counters()
        for number, (name, lives) in sorted(self._nodes.items()):
            cpu = (
                sum(tasks.seconds() for tasks, _ in lives),
                sum(whole.seconds() for _, whole in lives),
            )
            self._log.write(Sample(self._now(), name, *cpu, *links[number]))
        self._log.flush()
