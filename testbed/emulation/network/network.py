"""The two networks of a run, built with Mininet.

    data:     container [wan0 → eth0] ── [core-N] router ── router     shaped; all of BOINC-MR
    control:  container [ctl0] ── [ctl-N] emulator                    unshaped; Ray alone

Both are routed, point to point, with fixed neighbours: no broadcast, no ARP, and no default route.
Containers are set up from outside, with the machine's own programs.
"""

import threading
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from mininet.link import Intf
from mininet.net import Mininet
from mininet.node import Host

from testbed.emulation.machine import has_netem
from testbed.emulation.network import commands
from testbed.emulation.network.addresses import (
    GATEWAY,
    HEAD_ADDRESS,
    RAYLET_PORT,
    control_address,
    data_address,
    mac,
    router_address,
)
from testbed.emulation.network.commands import ip, neighbour, run, up
from testbed.emulation.network.router import Router
from testbed.experiment import Experiment
from testbed.experiment.faults import LinkChange
from testbed.experiment.links import FRAME_BYTES, UNLIMITED_RATE, Link
from testbed.experiment.topology import Node
from testbed.experiment.units import RATE

CONGESTION_CONTROL = "cubic"
# A sender's own queue. It never fills: TCP keeps only a few packets of each flow in it.
_SENDER_QUEUE_BYTES = 4000 * FRAME_BYTES
# TCP's timers follow the wall clock. These are the ones that a node can be given dilated.
_LEAST_RETRANSMISSION_SECONDS, _MOST_RETRANSMISSION_SECONDS = 0.2, 120  # Linux's own
_KEEPALIVE_IDLE_SECONDS, _KEEPALIVE_INTERVAL_SECONDS = 10, 5
_UNSHAPED = Link(None, 0, 0, 0)


class ContainerHost(Host):  # type: ignore[misc]
    """A Mininet host whose shell is in a container's network namespace."""

    def _popen(self, cmd: list[str], **options: Any) -> Any:
        if self.shell is None:
            cmd = ["nsenter", f"--net=/proc/{self.params['container_pid']}/ns/net", *cmd]
        return super()._popen(cmd, **options)


class BareInterface(Intf):  # type: ignore[misc]
    """Its link is made with its address. Mininet would set that again, with three commands."""

    def config(self, **_: object) -> None: ...


class Network:
    def __init__(self, experiment: Experiment, dilation: float) -> None:
        Mininet.inited = True  # its own initialisation would change the machine's sysctls
        self._experiment, self._topology = experiment, experiment.topology
        self._dilation = dilation
        self._mininet = Mininet(controller=None, build=False)
        self._head = self._mininet.addHost("head", inNamespace=False)
        self._lock = threading.Lock()  # Mininet's shells take one command at a time
        self._filtering = threading.Lock()  # each change rewrites all of a router's rules
        self._netem = has_netem()
        run(self._head, ip(*up("lo"), f"address add {HEAD_ADDRESS}/32 dev lo"))
        self._hosts: dict[int, tuple[Host, str]] = {}  # and each one's port on its router
        self._counted: dict[str, tuple[int, int]] = {}  # by port, those of dead nodes too
        self._lives = count()
        self._changeable = any(isinstance(fault, LinkChange) for fault in experiment.faults)
        self._routers = {
            name: Router(
                number, self._mininet.addHost(f"r{number}"), self._delayed_ports(name), dilation
            )
            for number, name in enumerate(self._topology.routers)
        }
        self._drops_before = _backlog_drops()
        self._join_routers()
        self.partition([])

    @property
    def delay_method(self) -> str:
        return "netem" if self._netem else "nfqueue"

    def attach(self, number: int, node: Node, container_pid: int) -> None:
        """Give a container its links, in place of a dead one's. Threads may call this."""
        router = self._routers[node.router].host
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
                (0, "eth0", router, port),
                (2, "ctl0", self._head, control_port),
            ):
                ends = {"intfName1": device, "intfName2": peer_device}
                macs = {"addr1": mac(kind, number), "addr2": mac(kind + 1, number)}
                self._mininet.addLink(host, peer, intf=BareInterface, **ends, **macs, up=None)
        data, control, own_mac = data_address(number), control_address(number), mac(4, number)
        dilation = self._dilation
        least_timeout = min(_LEAST_RETRANSMISSION_SECONDS * dilation, _MOST_RETRANSMISSION_SECONDS)
        run(
            host,
            [
                *ip(
                    # A second device, so that the rate's queue comes before netem's: TCP then
                    # sees the same queue with or without netem.
                    f"link add wan0 link eth0 address {own_mac} type macvlan",
                    # Packets no larger than on a wire, so that rates and counters are exact.
                    "link set wan0 gso_max_segs 1",
                    *up("lo", "eth0", "wan0", "ctl0"),
                    f"address add {data}/32 dev wan0",
                    f"address add {control}/32 dev ctl0",
                    *neighbour(GATEWAY, mac(1, number), "wan0"),
                    *neighbour(HEAD_ADDRESS, mac(3, number), "ctl0"),
                    f"route add 10.1.0.0/16 via {GATEWAY} congctl {CONGESTION_CONTROL}"
                    f" rto_min {least_timeout * 1000:.0f}ms",
                ),
                # Windows large enough for fast, long paths. The receiver's is so from the start:
                # some kernels grow it more slowly than slow start does the sender's.
                "sysctl -qw net.ipv4.tcp_rmem='4096 4194304 33554432'"
                " net.ipv4.tcp_wmem='4096 16384 33554432'"
                f" net.ipv4.tcp_keepalive_time={_KEEPALIVE_IDLE_SECONDS * dilation:.0f}"
                f" net.ipv4.tcp_keepalive_intvl={_KEEPALIVE_INTERVAL_SECONDS * dilation:.0f}",
                # A Ray worker looks for its raylet at its own address.
                *("iptables-restore <<END", "*nat"),
                f"-A OUTPUT -p tcp -d {control} --dport {RAYLET_PORT}"
                f" -j DNAT --to-destination {HEAD_ADDRESS}",
                f"-A POSTROUTING -o ctl0 -j SNAT --to-source {control}",
                *("COMMIT", "END"),
            ],
        )
        self.shape(number, node)  # before its route, since others may be sending to it already
        run(router, ip(*up(port), *neighbour(data, own_mac, port)))
        to_control = neighbour(control, mac(2, number), control_port)
        run(self._head, ip(*up(control_port), *to_control))

    def shape(self, number: int, node: Node) -> None:
        """Set or change a node's links. Their queues are changed in place, and lose no packet."""
        (host, port), router = self._hosts[number], self._routers[node.router]
        if self._changeable:  # so that a change never adds or removes a queue
            lifted = RATE.parse(UNLIMITED_RATE)
            links = (replace(link, rate=link.rate or lifted) for link in (node.up, node.down))
            node = replace(node, up=next(links), down=next(links))
        netem = self._netem and (self._changeable or commands.is_impaired(node.up))
        upward = node.up.dilated(self._dilation)
        script = commands.netem("eth0", upward) if netem else []
        if script := script + commands.rate_limit("wan0", upward, _SENDER_QUEUE_BYTES):
            found = run(host, [*script, "tc -json qdisc show"])
            commands.verify(found, upward, netem, f"from {node.name}")
        queue_bytes = self._topology.queue_bytes(node.down)
        router.shape(port, node.down, queue_bytes, netem, f"to {node.name}")
        router.impair(port, node.up, node.down, self._experiment.random("link", node.name).random())

    def allow_changes(self) -> None:
        """Before a link fault that the experiment did not announce."""
        with self._filtering:
            for router in () if self._netem or self._changeable else self._routers.values():
                router.delay("+")
            self._changeable = True

    def partition(self, cuts: list[list[list[int]]]) -> None:
        """Make these the only cuts. Each has the numbers of its senders, then of its receivers."""
        rules = [f":cut{cut} - [0:0]" for cut in range(len(cuts))]
        for cut, (senders, receivers) in enumerate(cuts):
            rules += [f"-A FORWARD -s {data_address(number)} -j cut{cut}" for number in senders]
            rules += [f"-A cut{cut} -d {data_address(number)} -j DROP" for number in receivers]
        hidden = (number for number, node in enumerate(self._topology.everyone) if node.nat)
        rules += [f"-A FORWARD -d {data_address(n)} -p tcp --syn -j DROP" for n in hidden]
        with self._filtering:
            for router in self._routers.values():
                router.filter(rules)

    def byte_counters(self) -> dict[int, tuple[int, int]]:
        """What each node has sent and received, headers included, counted at its router."""
        for router in self._routers.values():
            for port, sent, received in router.byte_counters():
                if port.startswith("core-"):
                    self._counted[port] = sent, received
        counters: dict[int, tuple[int, int]] = {}
        for port, (sent, received) in list(self._counted.items()):
            before = counters.get(number := int(port.split("-")[1]), (0, 0))
            counters[number] = before[0] + sent, before[1] + received
        return counters

    def packet_counts(self) -> tuple[int, int, int]:
        """How many passed a delay line, left one late, and were dropped by an overrun kernel."""
        each = (router.packet_counts() for router in self._routers.values())
        passed, late, dropped = map(sum, zip(*each, strict=True))
        return passed, late, dropped + _backlog_drops() - self._drops_before

    def _delayed_ports(self, router: str) -> str | None:
        """As few as can be, since a delay line holds up even a packet that it should not."""
        access = [node.up for node in self._topology.everyone if node.router == router]
        trunks = [link for (near, _), link in self._topology.trunks.items() if near == router]
        if self._netem:
            return None
        if self._changeable or any(map(commands.is_impaired, access)):
            return "+"
        return "to-+" if any(map(commands.is_impaired, trunks)) else None

    def _join_routers(self) -> None:
        """A router's port `to-N` leads to router N. Each shapes what it sends."""
        topology, routers = self._topology, self._routers
        for trunk in topology.links:
            a, b = (routers[name] for name in trunk.between)
            ports = {"intfName1": f"to-{b.number}", "intfName2": f"to-{a.number}"}
            macs = {"addr1": mac(5, a.number), "addr2": mac(5, b.number)}
            self._mininet.addLink(a.host, b.host, **ports, **macs, up=None)
        for (near, far), link in topology.trunks.items():
            router, peer = routers[near], routers[far].number
            port, gateway = f"to-{peer}", router_address(peer)
            routes = [
                f"route add {data_address(number)}/32 via {gateway}"
                for number, node in enumerate(topology.everyone)
                if topology.hops(near, node.router)[:1] == [(near, far)]
            ]
            run(router.host, ip(*up(port), *neighbour(gateway, mac(5, peer), port), *routes))
            netem = self._netem and commands.is_impaired(link)
            router.shape(port, link, topology.queue_bytes(link), netem, f"from {near} to {far}")
            router.impair(
                port, _UNSHAPED, link, self._experiment.random("link", near, far).random()
            )

    def _remove_links(self, host: Host) -> Host:
        for interface in host.intfList():
            self._mininet.delLink(interface.link)
        return host


def _backlog_drops() -> int:
    rows = Path("/proc/net/softnet_stat").read_text().splitlines()
    return sum(int(row.split()[1], 16) for row in rows)
