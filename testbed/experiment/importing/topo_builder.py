"""Prints the topology of a user's Mininet file as JSON, from a process of its own.

A class can hold settings, such as a link's rate. So each node and link is constructed as Mininet
would, up to the point where it would touch the machine, and what arrives there is recorded.

Run as `python -m testbed.experiment.importing.topo_builder FILE CHOICE MACHINE_CORES`.
"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from mininet import link, node, nodelib, util

from testbed.errors import users_traceback
from testbed.experiment.importing.topo_script import Found, Stopped, find_topo


class _End:
    """Stands in for a node while a link is made."""

    def __init__(self, name: str, warnings: list[str]) -> None:
        self.name, self._warnings = str(name), warnings
        self.options: dict[str, Any] = {}

    def addIntf(self, interface: Any, **_: object) -> None:
        self.options["name"] = interface.name

    def cmd(self, *_: object, **__: object) -> str:
        self._warnings.append("the commands that its link classes run are left out.")
        return ""


def describe(found: Found) -> dict[str, Any]:
    topo = found.topo
    link.Link.makeIntfPair = staticmethod(lambda *_, **__: None)
    link.Intf.config = link.TCIntf.config = _record
    return {
        "switches": {str(name): _node(found, name, "switch") for name in topo.switches()},
        "hosts": {str(name): _node(found, name, "host") for name in topo.hosts()},
        "cables": [_cable(found, **options) for *_, options in topo.links(withInfo=True)],
        "warnings": found.warnings,
    }


def _record(interface: Any, **options: Any) -> dict[str, Any]:
    interface.node.options |= options
    return {}


def _node(found: Found, name: str, kind: str) -> dict[str, Any]:
    options = dict(found.topo.nodeInfo(name))
    make = options.pop("cls", None) or found.defaults.get(kind)
    try:
        if make:
            make(name, **options)
    except Stopped as stopped:
        made, passed = stopped.args
        options |= passed | {"isNat": isinstance(made, nodelib.NAT)}
        if type(made).__module__ not in (node.__name__, nodelib.__name__, util.__name__):
            found.warnings.append(f"what a {type(made).__name__} does as it starts is left out.")
    return options


def _cable(
    found: Found, node1: str, node2: str, cls: Any = None, **options: Any
) -> dict[str, list[Any]]:
    """Each end's options shape what that end sends."""
    ends = _End(node1, found.warnings), _End(node2, found.warnings)
    if interface := found.defaults.get("intf"):
        options.setdefault("intf", interface)
    try:
        (cls or found.defaults.get("link") or link.Link)(*ends, **options)
    except (AttributeError, OSError):
        found.warnings.append("a link class that needs a running network is left out.")
        link.Link(*ends, **options | dict.fromkeys(["cls1", "cls2"], link.Intf))
    return {"ends": [end.name for end in ends], "options": [end.options for end in ends]}


if __name__ == "__main__":
    file, choice, util.numCores.ncores = sys.argv[1], sys.argv[2], int(sys.argv[3])
    try:
        with redirect_stdout(sys.stderr):
            described = describe(find_topo(Path(file), choice))
    except Exception as error:
        sys.exit(f"it failed:\n{users_traceback(error, file)}")
    print(json.dumps(described, default=str))
