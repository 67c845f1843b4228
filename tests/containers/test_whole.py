"""Whole jobs that measure nothing, so that they also hold on a slow machine."""

import pytest
from helpers import settings

pytestmark = pytest.mark.containers


def test_a_word_count_through_a_pause_a_partition_and_the_restart_of_a_node_and_the_server(testbed):
    faults = [
        {"kind": "pause", "node": "n-1", "when": "map_started", "for": "2s"},
        {"kind": "partition", "node": "n-2", "when": "map_started", "for": "2s"},
        {"kind": "kill", "node": "trigger", "when": "map_validated", "for": "1s"},
        {"kind": "kill", "node": "server", "when": "reduce_created", "for": "1s"},
    ]
    nodes = [{"name": "n", "count": 2, "up": "1Mbit/s", "delay": "10ms"}]
    job = settings(nodes, workload={"input": {"generate": "20kB"}, "maps": 2}, cpu_scale=0.5)
    result = testbed.run(job, faults=faults, simulate=False)
    assert result.summary["output_checked"]
    assert len(result.events("node_restarted")) == 2


def test_a_busy_node_with_a_hundredth_of_a_core_can_be_paused(testbed):
    pause = {"kind": "pause", "node": "n", "at": "1s", "for": "100ms"}
    job = settings(2, workload={"task_time": "10s", "maps": 1}, cpu_scale=0.01)
    assert testbed.run(job, faults=[pause], simulate=False).events("fault_ended")
