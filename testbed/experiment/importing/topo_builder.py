"""Runs a user's Mininet file in a process of its own, and prints its topology as JSON.

Run as `python -m testbed.experiment.importing.topo_builder FILE CHOICE`.
"""

import json
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

from testbed.errors import suggest, users_traceback


def build(file: Path, choice: str) -> Any:
    from mininet import clean, net, util

    # Either would change the machine's own network.
    net.Mininet.__init__ = clean.Cleanup.cleanup = clean.cleanup = _refuse
    sys.path.insert(0, str(file.parent))
    if not (topos := runpy.run_path(str(file)).get("topos")):
        sys.exit("it has no `topos`. Add a last line like topos = {'mine': MyTopo}.")
    if not choice and len(topos) > 1:
        sys.exit(f"it has several topologies. Add `topo: NAME`. {suggest('', topos)}")
    name, arguments, options = util.splitArgs(choice or next(iter(topos)))
    if name not in topos:
        sys.exit(f"it has no topology '{name}'. {suggest(name, topos)}")
    topo = topos[name](*arguments, **options)
    hosts = {str(host): topo.nodeInfo(host) for host in topo.hosts()}
    return topo.switches(), hosts, topo.links(withInfo=True)


def _refuse(*_: object, **__: object) -> NoReturn:
    sys.exit("it starts Mininet when it is read. Move that under `if __name__ == '__main__':`.")


if __name__ == "__main__":
    try:
        with redirect_stdout(sys.stderr):
            described = build(Path(sys.argv[1]), sys.argv[2])
    except Exception as error:
        sys.exit(f"it failed:\n{users_traceback(error, sys.argv[1])}")
    print(json.dumps(described, default=str))
