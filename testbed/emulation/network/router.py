"""A router: a Mininet host that forwards, and on which links are shaped, cut and counted."""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from mininet.node import Host

from testbed.emulation.network import commands, delay_line
from testbed.emulation.network.commands import run
from testbed.errors import CannotEmulate
from testbed.experiment.links import Link


class Router:
    def __init__(self, number: int, host: Host, delayed_ports: str | None, dilation: float) -> None:
        """What leaves by `delayed_ports`, an iptables pattern, goes through a delay line."""
        self._queue: list[str] = []
        self._rules: list[str] = []
        self._impairments: dict[str, object] = {}  # by port
        self.number, self.host, self._dilation = number, host, dilation
        self._lock = threading.Lock()
        self._delay_line: subprocess.Popen[bytes] | None = None
        run(host, ["sysctl -qw net.ipv4.ip_forward=1", "ip link set lo up"])
        if delayed_ports:
            self.delay(delayed_ports)

    def delay(self, ports: str) -> None:
        if not self._delay_line:
            # Without packages it starts quickly.
            command = [sys.executable, "-IS", delay_line.__file__, str(self._dilation)]
            self._delay_line = self.host.popen(command, stdin=subprocess.PIPE, stderr=None)
            present = {port for port, _, _ in self.byte_counters()}
            self._tell([each for port, each in self._impairments.items() if port in present])
        self._queue = [f"-A FORWARD -o {ports} -j NFQUEUE"]
        self.filter(self._rules)

    def filter(self, rules: list[str]) -> None:
        """Make these the only iptables rules."""
        self._rules = rules
        run(self.host, ["iptables-restore <<END", "*filter", *rules, *self._queue, "COMMIT", "END"])

    def shape(self, port: str, link: Link, queue_bytes: int, netem: bool, where: str) -> None:
        """Set or change what leaves by a port."""
        link = link.dilated(self._dilation)
        script = commands.netem(port, link) if netem else []
        script += commands.rate_limit(port, link, queue_bytes, "parent 1:1" if netem else "root")
        if script:
            found = run(self.host, [*script, f"tc -json qdisc show dev {port}"])
            commands.verify(found, link, netem, where)

    def impair(self, port: str, inward: Link, outward: Link, seed: float) -> None:
        """Without netem, delay and loss are made here, in both directions of a port."""
        links = inward.dilated(self._dilation), outward.dilated(self._dilation)
        ways = ([link.delay, link.jitter, link.loss] for link in links)
        self._impairments[port] = [port, *ways, seed]
        if self._delay_line:
            self._tell([self._impairments[port]])

    def packet_counts(self) -> tuple[int, int, int]:
        """How many passed its delay line, left it late, and were dropped before it."""
        if not self._delay_line:
            return 0, 0, 0
        passed, late = self._tell([])
        queue = Path(f"/proc/{self.host.pid}/net/netfilter/nfnetlink_queue").read_text().split()
        return passed, late, int(queue[5]) + int(queue[6])

    def byte_counters(self) -> Iterator[tuple[str, int, int]]:
        """Each port, with the bytes that came in and went out."""
        for line in Path(f"/proc/{self.host.pid}/net/dev").read_text().splitlines()[2:]:
            port, _, numbers = line.lstrip().partition(":")
            columns = numbers.split()
            yield port, int(columns[0]), int(columns[8])

    def _tell(self, changes: list[object]) -> list[int]:
        assert self._delay_line and self._delay_line.stdin and self._delay_line.stdout
        with self._lock:
            self._delay_line.stdin.write(json.dumps(changes).encode() + b"\n")
            self._delay_line.stdin.flush()
            if not (answer := self._delay_line.stdout.readline()):
                raise CannotEmulate("the process that delays packets has stopped")
        return list(map(int, answer.split()))
