"""Starts an emulated run as a child process, leaving the caller's own network untouched."""

import os
import pickle
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from testbed.boinc.jobs import Agenda
from testbed.emulation.dilation import Pace
from testbed.emulation.machine import SYSTEM_PATH
from testbed.emulation.workspace import Workspace, locked, new_workspace
from testbed.errors import CannotEmulate
from testbed.events import read_events, sort_events
from testbed.experiment import Experiment
from testbed.results.folder import RunFolder
from testbed.results.live import LiveRun
from testbed.results.tally import Tally
from testbed.staging import Staged

_WATCH_SECONDS = 0.2
# Ray reads these as it is imported.
_RAY_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Every worker is started for one container; none may be started in advance.
    "RAY_enable_worker_prestart": "false",
    "RAY_prestart_worker_first_driver": "false",
    "RAY_worker_maximum_startup_concurrency": "8",
    # An idle worker should be quiet.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_metrics_collection": "false",
    "RAY_event_stats": "false",
    "RAY_memory_monitor_refresh_ms": "0",
    # A paused node answers no pings, and must not be taken for dead.
    "RAY_grpc_keepalive_time_ms": "2000000000",
    "RAY_grpc_client_keepalive_time_ms": "2000000000",
    "MALLOC_ARENA_MAX": "2",  # a worker has twenty threads
    # The fork server must have one thread.
    "OPENBLAS_NUM_THREADS": "1",
}


class Orders(NamedTuple):
    experiment: Experiment
    agenda: Agenda
    folder: RunFolder
    origin: float  # the machine's monotonic time when the run's clock read zero
    pace: Pace


class Emulation:
    mode = "emulated"
    pace: Pace  # to be set before it runs

    def __init__(self, experiment: Experiment, workspace: Workspace, origin: float) -> None:
        self.server_disk = workspace.disk(0)
        self._experiment, self._workspace, self._origin = experiment, workspace, origin

    def run(self, staged: Staged, folder: RunFolder, watch: Callable[[Tally], None]) -> Tally:
        live = LiveRun(self._experiment, folder)

        def look() -> None:
            live.read_events()
            watch(live.tally)

        try:
            orders = Orders(self._experiment, staged.agenda, folder, self._origin, self.pace)
            _conduct(self._workspace, orders, look)
        finally:
            sort_events(folder.events)
        return Tally(read_events(folder.events))


@contextmanager
def emulation(experiment: Experiment, origin: float) -> Iterator[Emulation]:
    with new_workspace() as workspace:
        yield Emulation(experiment, workspace, origin)


def _conduct(workspace: Workspace, orders: Orders, watch: Callable[[], None]) -> None:
    """Run to the end, calling `watch` now and then. The cluster is gone when this returns."""
    workspace.orders.write_bytes(pickle.dumps(orders))
    log = orders.folder.conductor_log
    with locked(workspace.conductor_lock) as lock, log.open("wb") as output:
        module = "-P", "-m", "testbed.emulation.conductor"
        conductor = subprocess.Popen(
            ["unshare", "--net", sys.executable, *module, workspace.run_id, str(lock)],
            env=_environment(workspace),
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[lock],
            start_new_session=True,  # Ctrl-C reaches only us, and we stop it in order
        )
    try:
        while conductor.poll() is None:
            watch()
            with suppress(subprocess.TimeoutExpired):
                conductor.wait(_WATCH_SECONDS)
    finally:
        conductor.communicate()
    if workspace.refusal.exists():
        raise CannotEmulate(f"{workspace.refusal.read_text()}\nSee {log} and `testbed doctor`.")
    if conductor.returncode:
        ending = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-3:]
        cause = f"the emulator stopped with status {conductor.returncode}. {log} ends:"
        raise CannotEmulate("\n  ".join([cause, *ending]))


def _environment(workspace: Workspace) -> dict[str, str]:
    """Nothing else is passed on: a user's proxy or Ray settings would misdirect the cluster."""
    kept = {name: os.environ[name] for name in ("DOCKER_HOST", "PYTHONPATH") if name in os.environ}
    own = {"HOME": str(workspace.path), "RAY_TMPDIR": str(workspace.path), "PATH": SYSTEM_PATH}
    return kept | own | _RAY_SETTINGS | {"RAY_AUTH_TOKEN": secrets.token_hex(32), "PYTHONUTF8": "1"}
