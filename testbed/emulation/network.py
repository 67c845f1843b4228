"""The two networks of a run, built with Mininet.

    data:     container [wan0 → eth0] ── [core-N] router      shaped; all of BOINC-MR's traffic
    control:  container [ctl0] ── [ctl-N] conductor           unshaped; Ray alone

Both are routed, point to point, with fixed neighbours: no broadcast, no ARP, and no default route.
Containers are set up from outside, with the machine's own programs.
"""

import json
import subprocess
import sys
import threading
from dataclasses import replace
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path
from typing import Any

from mininet.net import Mininet
from mininet.node import Host

from testbed.emulation import shaping
from testbed.emulation.machine import has_netem
from testbed.errors import CannotEmulate
from testbed.experiment import Experiment
from testbed.experiment.faults import LinkChange
from testbed.experiment.topology import FRAME_BYTES, UNLIMITED_RATE, Link, Node
from testbed.experiment.units import RATE

CONGESTION_CONTROL = "cubic"
HEAD_ADDRESS = "10.2.255.254"
RAYLET_PORT = 7000
_GATEWAY = "10.1.255.254"
# A sender's own queue. It never fills: TCP keeps only a few packets of each flow in it.
_SENDER_QUEUE_BYTES = 4000 * FRAME_BYTES


def data_address(number: int) -> str:
    return str(IPv4Address("10.1.0.1") + number)


def control_address(number: int) -> str:
    return str(IPv4Address("10.2.0.1") + number)


def _mac(kind: int, number: int) -> str:
    return f"02:00:00:{kind:02x}:{number >> 8:02x}:{number & 255:02x}"


class ContainerHost(Host):  # type: ignore[misc]
    """A Mininet host whose shell is in a container's network namespace."""

    def _popen(self, cmd: list[str], **options: Any) -> Any:
        if self.shell is None:
            cmd = ["nsenter", f"--net=/proc/{self.params['container_pid']}/ns/net", *cmd]
        return super()._popen(cmd, **options)


class Network:
    def __init__(self, experiment: Experiment) -> None:
        Mininet.inited = True  # its own initialisation would change the machine's sysctls
        self._experiment = experiment
        self._mininet = Mininet(controller=None, build=False)
        self._head = self._mininet.addHost("head", inNamespace=False)
        self._router = self._mininet.addHost("core")
        self._lock = threading.Lock()  # Mininet's shells take one command at a time
        self._netem = has_netem()
        self._delay_line: subprocess.Popen[bytes] | None = None
        _run(self._head, ["ip link set lo up", f"ip address add {HEAD_ADDRESS}/32 dev lo"])
        _run(self._router, ["sysctl -qw net.ipv4.ip_forward=1"])
        self._hosts: dict[int, tuple[Host, str]] = {}  # and each one's port on the router
        self._counted: dict[str, tuple[int, int]] = {}  # by port, those of dead nodes too
        self._lives = count()
        self._changeable = any(isinstance(fault, LinkChange) for fault in experiment.faults)
        impaired = any(shaping.is_impaired(node.up) for node in experiment.topology.everyone)
        if not self._netem and (impaired or self._changeable):
            command = [sys.executable, "-m", "testbed.emulation.delay_line"]
            self._delay_line = self._router.popen(command, stdin=subprocess.PIPE, stderr=None)
        self.partition([])

    @property
    def delay_method(self) -> str:
        return "netem" if self._netem else "nfqueue"

    def attach(self, number: int, node: Node, container_pid: int) -> None:
        """Give a container its links, in place of a dead one's. Threads may call this."""
        with self._lock:
            if number in self._hosts:
                self.byte_counters()
                self._mininet.delHost(self._remove_links(self._hosts[number][0]))
            life = f"{number}-{next(self._lives)}"
            port, control_port = f"core-{life}", f"ctl-{life}"
            host = self._mininet.addHost(
                f"h{life}", cls=ContainerHost, inNamespace=False, container_pid=container_pid
            )
            self._hosts[number] = host, port
            for kind, device, peer, peer_device in (
                (0, "eth0", self._router, port),
                (2, "ctl0", self._head, control_port),
            ):
                ends = {"intfName1": device, "intfName2": peer_device}
                macs = {"addr1": _mac(kind, number), "addr2": _mac(kind + 1, number)}
                self._mininet.addLink(host, peer, **ends, **macs, up=None)
        data, control, own_mac = data_address(number), control_address(number), _mac(4, number)
        _run(
            host,
            [
                *_ip(
                    # A second device, so that the rate's queue comes before netem's: TCP then
                    # sees the same queue with or without netem.
                    f"link add wan0 link eth0 address {own_mac} type macvlan",
                    # Packets no larger than on a wire, so that rates and counters are exact.
                    "link set wan0 gso_max_segs 1",
                    *_up("lo", "eth0", "wan0", "ctl0"),
                    f"address add {data}/32 dev wan0",
                    f"address add {control}/32 dev ctl0",
                    *_neighbour(_GATEWAY, _mac(1, number), "wan0"),
                    *_neighbour(HEAD_ADDRESS, _mac(3, number), "ctl0"),
                    f"route add 10.1.0.0/16 via {_GATEWAY} congctl {CONGESTION_CONTROL}",
                ),
                # Windows large enough for fast, long paths.
                "sysctl -qw net.ipv4.tcp_rmem='4096 131072 33554432'"
                " net.ipv4.tcp_wmem='4096 16384 33554432'",
                # A Ray worker looks for its raylet at its own address.
                f"iptables -t nat -A OUTPUT -p tcp -d {control} --dport {RAYLET_PORT}"
                f" -j DNAT --to-destination {HEAD_ADDRESS}",
                f"iptables -t nat -A POSTROUTING -o ctl0 -j SNAT --to-source {control}",
            ],
        )
        _run(self._router, _ip(*_up(port), *_neighbour(data, own_mac, port)))
        to_control = _neighbour(control, _mac(2, number), control_port)
        _run(self._head, _ip(*_up(control_port), *to_control))
        self.shape(number, node)

    def byte_counters(self) -> dict[int, tuple[int, int]]:
        """What each node has sent and received, headers included, counted at the router."""
        for line in Path(f"/proc/{self._router.pid}/net/dev").read_text().splitlines():
            device, _, numbers = line.lstrip().partition(":")
            if device.startswith("core-"):
                columns = numbers.split()
                self._counted[device] = int(columns[0]), int(columns[8])
        counters: dict[int, tuple[int, int]] = {}
        for port, (sent, received) in list(self._counted.items()):
            before = counters.get(number := int(port.split("-")[1]), (0, 0))
            counters[number] = before[0] + sent, before[1] + received
        return counters

    def partition(self, cuts: list[list[list[int]]]) -> None:
        """Make these the only cuts. Each has the numbers of its senders, then of its receivers."""
        rules = [f":cut{cut} - [0:0]" for cut in range(len(cuts))]
        for cut, (senders, receivers) in enumerate(cuts):
            rules += [f"-A FORWARD -s {data_address(number)} -j cut{cut}" for number in senders]
            rules += [f"-A cut{cut} -d {data_address(number)} -j DROP" for number in receivers]
        rules += ["-A FORWARD -j NFQUEUE"] if self._delay_line else []
        _run(self._router, ["iptables-restore <<END", "*filter", *rules, "COMMIT", "END"])

    def _remove_links(self, host: Host) -> Host:
        for interface in host.intfList():
            self._mininet.delLink(interface.link)
        return host

    def shape(self, number: int, node: Node) -> None:
        """Set or change a node's links. Their queues are changed in place, and lose no packet."""
        host, port = self._hosts[number]
        if self._changeable:  # so that a change never adds or removes a queue
            lifted = RATE.parse(UNLIMITED_RATE)
            links = (replace(link, rate=link.rate or lifted) for link in (node.up, node.down))
            node = replace(node, up=next(links), down=next(links))
        netem = self._netem and (self._changeable or shaping.is_impaired(node.up))
        up = shaping.rate_limit("wan0", node.up, _SENDER_QUEUE_BYTES)
        queue = self._experiment.topology.queue_bytes(node.down)
        down = shaping.rate_limit(port, node.down, queue, "parent 1:1" if netem else "root")
        if netem:
            up, down = shaping.netem("eth0", node.up) + up, shaping.netem(port, node.down) + down
        found = _run(host, [*up, "tc -json qdisc show"])
        shaping.verify(found, node.up, netem, f"from {node.name}")
        found = _run(self._router, [*down, f"tc -json qdisc show dev {port}"])
        shaping.verify(found, node.down, netem, f"to {node.name}")
        if (line := self._delay_line) and line.stdin and line.stdout:
            seed = self._experiment.random("link", node.name).random()
            order = json.dumps([port, _impairment(node.up), _impairment(node.down), seed]).encode()
            with self._lock:
                line.stdin.write(order + b"\n")
                line.stdin.flush()
                if line.stdout.readline().strip() != order:
                    raise CannotEmulate(f"the delay of {node.name} could not be set")


def _impairment(link: Link) -> list[float]:
    return [link.delay, link.jitter, link.loss]


def _up(*devices: str) -> list[str]:
    return [f"link set {device} up" for device in devices]


def _neighbour(address: str, mac: str, device: str) -> list[str]:
    return [
        f"route replace {address}/32 dev {device}",
        f"neighbour replace {address} lladdr {mac} dev {device} nud permanent",
    ]


def _ip(*commands: str) -> list[str]:
    return ["ip -batch - <<END", *commands, "END"]


def _run(host: Host, script: list[str]) -> str:
    """Mininet's own `cmd` hides failures. Scripts hold our numbers only, never a user's text."""
    output, errors, status = host.pexec(["sh", "-ec", "\n".join(script)])
    if status:
        raise CannotEmulate(f"could not build the network: {errors.strip()}")
    return str(output)
