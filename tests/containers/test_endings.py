"""However a run ends, its record stays and nothing else does."""

import os
import signal
from pathlib import Path

import pytest
from helpers import cli, write_experiment

from containers.live import PATIENCE, eventually, launched, obedient_workload

pytestmark = pytest.mark.containers


@pytest.fixture
def endless(tmp_path):
    return write_experiment(tmp_path, 2, workload=obedient_workload(tmp_path, "sleep 9999"))


@pytest.mark.parametrize(
    ("moment", "ending"), [("network_built", signal.SIGINT), ("map_started", signal.SIGTERM)]
)
def test_an_interrupt(endless, tmp_path, moment, ending):
    with launched(endless, tmp_path / "run") as live:
        live.wait_for(moment)
        assert live.leftovers()
        live.process.send_signal(ending)
        assert live.process.wait(PATIENCE) == 130
    assert live.summary["status"] == "interrupted"
    assert live.leftovers() == []


def test_a_timeout(endless, tmp_path):
    with launched(endless, tmp_path / "run", "--set", "timeout=2s") as live:
        assert live.process.wait(PATIENCE) == 1
    assert "job0-map0 waits for n-" in live.stderr
    assert live.summary["power"]["server_watts"] == 0  # two nodes make no stack
    assert live.summary["power"]["unstacked_energy_joules"] > 2 * 2 * 12 * 2.7
    assert live.leftovers() == []


def test_clean_spares_a_live_run_and_removes_one_that_was_killed_whole(endless, tmp_path):
    with launched(endless, tmp_path / "run") as live:
        live.wait_for("map_started")
        assert live.id not in cli("clean").stdout
        assert len(live.containers()) == 3
        pid = live.process.pid
        conductor = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        live.process.send_signal(signal.SIGSTOP)  # so that neither can tidy up for the other
        os.kill(conductor, signal.SIGKILL)
        live.process.kill()
    assert live.id in cli("clean").stdout
    eventually(lambda: live.leftovers() == [])
    assert cli("clean").stdout == "Nothing to remove.\n"
