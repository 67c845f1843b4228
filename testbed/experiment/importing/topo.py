"""A Mininet custom topology: a Python file with `topos = {…}`."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from testbed.errors import BadInput
from testbed.experiment.importing import best_connected
from testbed.experiment.topology import SERVER

_BUILD_SECONDS = 20


def read_topo(file: Path, choice: str) -> dict[str, Any]:
    """`choice` is as for Mininet's `--topo`, and may be empty."""
    switches, hosts, cables = _build(file, choice)
    degrees = Counter(end for *ends, _ in cables for end in ends)
    # A host with several links is there to forward, as Mininet's `LinuxRouter` is.
    routers = [*switches, *(name for name in hosts if degrees[name] > 1)]
    nodes: dict[str, dict[str, Any]] = {host: {"at": host} for host in hosts if host not in routers}
    links = []
    for near, far, options in cables:
        rate, impairment = _settings(options)
        host, router = (near, far) if near in nodes else (far, near)
        if host in nodes and router in routers:
            nodes[host] = {"at": router, "up": rate, "down": rate, **impairment}
        else:
            links.append({"between": [near, far], "rate": rate, **impairment})
    if not nodes:
        raise BadInput(f"{file}: its topology has no hosts. Add some with `addHost`.")
    places = [*routers, *(node["at"] for node in nodes.values())]
    added = {"at": best_connected(places, (link["between"] for link in links))}
    server = nodes.pop(next((name for name in nodes if name.lower() == SERVER), ""), added)
    speeds = {name: cpu if (cpu := hosts[name].get("cpu") or 0) > 0 else None for name in nodes}
    groups = [{"name": name, "speed": speeds[name], **access} for name, access in nodes.items()]
    return {"server": server, "nodes": groups, "links": links}


def _settings(options: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Mininet's rates are in Mbit/s and its losses in percent. To `tc` a bare time is in µs."""
    bandwidth, loss = options.get("bw"), options.get("loss")
    times = {key: str(options.get(key) or 0) for key in ("delay", "jitter")}
    impairment = {key: f"{time}us" if time[-1].isdigit() else time for key, time in times.items()}
    return f"{bandwidth}Mbit/s" if bandwidth else None, impairment | {"loss": f"{loss or 0}%"}


def _build(file: Path, choice: str) -> tuple[list[str], dict[str, Any], list[Any]]:
    module = "-P", "-m", "testbed.experiment.importing.topo_builder"
    try:
        built = subprocess.run(
            [sys.executable, *module, file.absolute(), choice],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_BUILD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise BadInput(f"{file}: still running after {_BUILD_SECONDS} s. Correct it.") from None
    if built.returncode or not built.stdout:
        cause = built.stderr.decode(errors="replace").strip() or "it ended the program"
        raise BadInput(f"{file}: {cause}")
    switches, hosts, cables = json.loads(built.stdout)
    return switches, hosts, cables
