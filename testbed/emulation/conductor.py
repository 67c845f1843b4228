"""The child process that owns one emulated run, in a network namespace with no route out.

It stops when its standard input closes, which is how the launcher both interrupts it and dies.
Run as `python -m testbed.emulation.conductor RUN_ID LOCK_DESCRIPTOR`.
"""

import asyncio
import ctypes
import json
import os
import pickle
import resource
import signal
import sys
import threading
import traceback
from contextlib import suppress

import psutil
from docker.errors import DockerException

from testbed.emulation.cluster import EmulatedCluster
from testbed.emulation.containers import remove_containers
from testbed.emulation.launcher import Orders
from testbed.emulation.ray_workers import start_fork_server
from testbed.emulation.workspace import Workspace
from testbed.errors import CannotEmulate
from testbed.faults.nemesis import Nemesis
from testbed.results.live import Tail

_PR_SET_CHILD_SUBREAPER = 36
_FOLLOW_SECONDS = 0.01  # of wall time: how soon after an event a fault can fire
_GRACE_SECONDS = 10  # for the server to notice the timeout itself


def main(workspace: Workspace, lock: int) -> int:
    os.set_inheritable(lock, False)
    # Orphans stay our descendants, so all that the run started can be found.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    start_fork_server(workspace.path / "fork.sock", not_inherited=lock)
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Thread(target=_interrupt_when_input_closes, daemon=True).start()
            _conduct(workspace, pickle.loads(workspace.orders.read_bytes()))
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        traceback.print_exc()
        expected = isinstance(error, CannotEmulate | DockerException | OSError)
        workspace.refusal.write_text(str(error) if expected else f"the emulator failed: {error!r}")
        return 1
    finally:
        _tear_down(workspace)
    return 0


def _conduct(workspace: Workspace, orders: Orders) -> None:
    cluster = EmulatedCluster(workspace, orders)
    cluster.build()
    cluster.meter.start(cluster.clock)
    try:
        cluster.clock.run(_play(cluster, orders))
    except* CannotEmulate as refusals:
        raise refusals.exceptions[0] from None
    finally:
        cluster.meter.stop()


async def _play(cluster: EmulatedCluster, orders: Orders) -> None:
    nemesis, events = Nemesis(orders.experiment, cluster), Tail(orders.folder.events)
    playing, timeout = asyncio.create_task(nemesis.run()), orders.experiment.timeout
    last_moment = float("inf")
    pause = _FOLLOW_SECONDS / orders.pace.dilation if orders.experiment.faults else 0.5
    while not playing.done():
        for event in map(json.loads, events.new_lines()):
            nemesis.observe(event)
            if timeout and event["event"] == "job_submitted":
                last_moment = min(last_moment, event["time"] + timeout + _GRACE_SECONDS)
        if cluster.clock.now() > last_moment:
            cluster.record("run_stopped", cause=f"The timeout of {timeout:g} s passed.")
            break
        await asyncio.wait([playing], timeout=pause)
    else:
        playing.result()
    await cluster.shut_down()


def _interrupt_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def _tear_down(workspace: Workspace) -> None:
    """Links need no removal: they go with their namespaces, which go with their processes."""
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        remove_containers(workspace.run_id)  # before waiting: a paused one's processes cannot die
        psutil.wait_procs(descendants, timeout=1)
    if workspace.is_abandoned():
        workspace.remove()


if __name__ == "__main__":
    status = main(Workspace(sys.argv[1]), int(sys.argv[2]))
    sys.stderr.flush()
    os._exit(status)  # Ray's exit handlers would wait for the processes that were just ended
