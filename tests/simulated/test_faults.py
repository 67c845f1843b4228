"""Each kind of fault, in the twin and on containers, through the pytest plugin."""

from functools import partial

import numpy as np
import pytest
from helpers import settings

COST = {"start": "40ms", "map": "300ms/MB", "reduce": "300ms/MB"}
WORKLOAD = {"input": {"generate": "60kB"}, "maps": 4, "reduces": 2, "combine": False, "cost": COST}
JOB = settings(4, workload=WORKLOAD, boinc={"deadline": "4s"}, timeout="2min")
SLEEPERS = {"workload": {"model": {"map": "2s", "spread": "0%"}, "maps": 4}, "boinc.replicas": 1}


@pytest.fixture(params=["twin", pytest.param("containers", marks=pytest.mark.containers)])
def run(request, testbed):
    return partial(testbed.run, JOB, simulate=request.param == "twin")


def victim(result, fault=0):
    return result.events("fault_fired", fault=fault)[0]["nodes"][0]


def span(result, fault=0):
    (began,), (ended,) = (result.events(f"fault_{x}", fault=fault) for x in ("fired", "ended"))
    return began["time"], ended["time"]


def test_kill_for_good_has_the_task_reissued(run):
    result = run(faults=[{"kind": "kill", "node": "trigger", "when": "map_started"}])
    dead = result.events("node_killed")[0]
    assert dead["node"] == victim(result)
    assert result.events("task_late", node=dead["node"])
    assert not [
        e for e in result.events("downloaded", node=dead["node"]) if e["time"] > dead["time"]
    ]
    assert result.summary["reissues"] >= 1 <= result.summary["missed_deadlines"]
    assert result.summary["output_checked"]


def test_a_killed_node_comes_back_and_does_its_task_again(run):
    fault = {"kind": "kill", "node": "n-1", "at": "1s", "for": "1s", "disk": "lost"}
    result = run(faults=[fault], settings=SLEEPERS | {"boinc.deadline": "1min"})
    first, second = result.events("map_started", node="n-1")
    assert first["task"] == second["task"]
    assert second["time"] > first["time"] + 1.5
    assert len(result.events("downloaded", node="n-1")) == 2  # its program, both times
    samples = result.samples["n-1"]
    used = np.interp([first["time"], second["time"] - 0.3], samples.time, samples.cpu_seconds)
    assert 0 < result.summary["wasted_cpu_seconds"] == pytest.approx(np.ptp(used), abs=0.05)


def test_pause_holds_a_task_up_and_slow_stretches_one(run):
    pause = {"kind": "pause", "node": "n-1", "at": "1s", "for": "3s"}
    slow = {"kind": "slow", "node": "n-2", "factor": 4}
    passing = {"kind": "slow", "node": "n-3", "factor": 10, "for": "200ms"}
    result = run(faults=[pause, slow, passing], settings=SLEEPERS | {"boinc.deadline": "1min"})
    took = {
        each["node"]: each["time"] - result.events("map_started", task=each["task"])[0]["time"]
        for each in result.events("map_finished")
    }
    assert took["n-1"] > 4.5
    assert took["n-2"] > 7.5
    assert took["n-3"] < 4


def test_a_partition_of_the_peers_sends_reducers_to_the_server(run):
    fault = {"kind": "partition", "groups": [f"n-{n}" for n in range(1, 5)]}
    result = run(faults=[fault], settings={"boinc.peer_failures": 1, "boinc.deadline": "1min"})
    assert result.summary["peer_bytes"] == 0 < result.summary["server_fallbacks"]


def test_a_one_way_partition_stops_a_node_until_it_heals(run):
    fault = {"kind": "partition", "node": "n-1", "one_way": True, "at": "1s", "for": "3s"}
    result = run(faults=[fault], settings=SLEEPERS | {"boinc.deadline": "1min"})
    assert result.events("task_returned", node="n-1")[0]["time"] >= span(result)[1] - 0.5


def test_a_link_fault_slows_transfers_and_adds_delay(run):
    rate = {"kind": "link", "node": "n-1", "down": "100kbit/s"}
    delay = {"kind": "link", "node": "n-2", "delay": "200ms"}
    result = run(faults=[rate, delay], settings={"boinc.deadline": "1min", "workload.reduces": 0})
    slow, far = (result.events("downloaded", node=node)[1] for node in ("n-1", "n-2"))
    assert slow["time"] - slow["began"] > 0.7 * 8 * slow["bytes"] / 100_000
    assert far["time"] - far["began"] > 2 * 0.4


def test_a_liar_is_outvoted(run):
    result = run(faults=[{"kind": "corrupt", "node": "n-1"}])
    assert {each["node"] for each in result.events("task_invalid")} == {"n-1"}
    assert not result.events("task_valid", node="n-1")
    assert result.summary["wasted_cpu_seconds"] > 0


def test_liars_that_reach_the_quorum_fail_the_run(run):
    result = run(faults=[{"kind": "corrupt", "node": "n", "collude": True}], expect="failed")
    failed = {each["name"] for each in result.summary["checks"] if not each["passed"]}
    assert failed == {"no_lie_accepted", "output_equals_sequential_run"}


def test_wrong_bytes_from_peers_are_noticed(run):
    result = run(faults=[{"kind": "corrupt-peer", "node": "n"}])
    failures = result.events("download_failed")
    assert failures and all("wrong hash" in each["cause"] for each in failures)
    assert result.summary["failed_downloads"] == len(failures)
    assert result.summary["peer_bytes"] == 0 < result.summary["server_fallbacks"]


def test_churn(run):
    churn = {"kind": "churn", "node": "n", "uptime": "4s", "downtime": "500ms", "for": "6s"}
    slower = {"topology.server.up": "200kbit/s", "boinc.deadline": "1min"}
    result = run(faults=[churn | {"distribution": "weibull", "shape": 2}], settings=slower)
    assert len(result.events("node_killed")) >= 2
    assert result.events("node_restarted")


def test_a_liar_a_death_a_pause_and_a_server_crash_together(run):
    faults = [
        {"kind": "corrupt", "node": "n-1"},
        {"kind": "kill", "node": "n-2", "when": {"event": "map_started", "node": "n-2"}},
        {"kind": "pause", "node": "n-3", "when": "map_validated", "for": "2s"},
        {"kind": "kill", "node": "server", "when": "reduce_created", "for": "1s"},
    ]
    result = run(faults=faults, settings={"topology.nodes.n.count": 5})
    assert result.summary["output_checked"]
    assert result.events("node_restarted", node="server")
    assert len(result.events("reduce_created")) == 2


def test_peers_only_maps_again_when_every_holder_is_dead(run):
    holders = [{"event": "task_valid", "unit": "map0", "nth": nth} for nth in (1, 2)]
    faults = [{"kind": "kill", "node": "trigger", "when": when} for when in holders]
    changes = {"boinc.transfers": "peers-only", "topology.server.up": "500kbit/s"}
    result = run(faults=faults, settings=changes)
    assert result.summary["output_checked"]
    assert result.events("map_recomputed", unit="job0-map0r1")
