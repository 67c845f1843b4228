"""Runs a user's Mininet file to get its `Topo`, and never lets it start a network."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from mininet import clean, net, node, topo, util

from testbed.errors import suggest

# The audit events with which a script would change something outside its own process.
_CHANGES = {
    *("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.forkpty", "os.posix_spawn"),
    *("os.kill", "os.killpg", "os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate"),
    *("os.chmod", "os.chown", "os.link", "os.symlink"),
    *("socket.bind", "socket.connect", "socket.sendto"),
}
_MININET_PARAMETERS = "topo", "switch", "host", "controller", "link", "intf"


@dataclass
class Found:
    topo: Any
    defaults: dict[str, Any] = field(default_factory=dict)  # what the file passes to `Mininet`
    warnings: list[str] = field(default_factory=list)


class Stopped(BaseException):
    """Raised in place of making a real network or node, with the arguments of that call."""


def find_topo(file: Path, choice: str) -> Found:
    started: list[dict[str, Any]] = []

    def start(_: object, *arguments: Any, **options: Any) -> NoReturn:
        started.append(dict(zip(_MININET_PARAMETERS, arguments, strict=False)) | options)
        raise Stopped

    net.Mininet.__init__, node.Node.__init__ = start, _stop
    clean.Cleanup.cleanup = clean.cleanup = _skip
    sys.path.insert(0, str(file.parent))
    sys.argv, sys.dont_write_bytecode = [str(file)], True
    code = compile(file.read_bytes(), str(file), "exec")
    # Without `topos`, a file is a script, and its main part says how the topology is built.
    is_script = "topos" not in code.co_names
    module = ModuleType("__main__" if is_script and not choice else "<topology>")
    module.__file__, sys.modules[module.__name__], names = str(file), module, vars(module)
    if is_script:
        os.system = _skip  # many scripts begin with `mn -c`
        sys.addaudithook(_forbid_changes)
    ending: BaseException | None = None
    try:
        exec(code, names)
    except (Stopped, SystemExit, Exception) as error:
        ending = error

    if ending and not is_script:
        _fail(ending, "Move that under `if __name__ == '__main__':`.")
    if topos := names.get("topos"):
        return Found(_choose(topos, choice)[1])
    if started and started[0].get("topo") and not choice:
        warning = "read up to where it starts Mininet. What it does after that is left out."
        return Found(started[0]["topo"], started[0], [warning])
    if not (topos := _topologies(names, finished=not ending)):
        fix = "Build the network in a subclass of `Topo`, or add topos = {'mine': MyTopo}."
        if ending:
            _fail(ending, fix)
        sys.exit(f"it has no `topos`, and builds no `Topo`. {fix}")
    name, built = _choose(topos, choice)
    warnings = []
    if ending and not isinstance(ending, Stopped):
        cause = f"{type(ending).__name__}: {ending}"
        warnings.append(f"it stopped early ({cause}), so {name} is built without its arguments.")
    return Found(built, warnings=warnings)


def _topologies(names: dict[str, Any], finished: bool) -> dict[str, Any]:
    """As `topos` would list them: those that the file has built, or else its own classes."""
    built = {
        name: lambda *, built=value: built
        for name, value in names.items()
        if isinstance(value, topo.Topo)
    }
    classes = {
        name: value
        for name, value in names.items()
        if isinstance(value, type) and issubclass(value, topo.Topo)
        if value.__module__ == names["__name__"]
    }
    return built if built and finished else classes


def _choose(topos: dict[str, Any], choice: str) -> tuple[str, Any]:
    if not choice and len(topos) > 1:
        sys.exit(f"it has several topologies. Add `topo: NAME`. {suggest('', topos)}")
    name, arguments, options = util.splitArgs(choice or next(iter(topos)))
    if name not in topos:
        sys.exit(f"it has no topology '{name}'. {suggest(name, topos)}")
    try:
        return name, topos[name](*arguments, **options)
    except Stopped as stopped:
        _fail(stopped, "Let the topology only add hosts, switches and links.")
    except TypeError as error:
        error.add_note(f'Its arguments are given as in `topo: "{name},4"`.')
        raise


def _fail(ending: BaseException, fix: str) -> NoReturn:
    if isinstance(ending, Stopped):
        sys.exit(f"it starts Mininet when it is read. {fix}")
    raise ending


def _stop(self: object, *_: object, **options: Any) -> NoReturn:
    raise Stopped(self, options)


def _skip(*_: object, **__: object) -> int:
    return 0


def _forbid_changes(event: str, arguments: tuple[Any, ...]) -> None:
    """This guards against a script's ordinary habits. It is not a sandbox."""
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if event in _CHANGES or (writes and arguments[0] != os.devnull):
        raise PermissionError("a script that is only read may not run programs or change files")
