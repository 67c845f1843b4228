"""Ray must not take a node that is silent or busy for dead."""

import pytest
from helpers import settings

pytestmark = pytest.mark.containers


def test_a_node_that_is_paused_or_saturated_for_a_minute_carries_on(testbed):
    nodes = [{"name": "paused", "speed": 15}, {"name": "saturated"}]
    workload = {"model": {"map": "61s", "spread": "0%"}, "maps": 1}
    job = settings(nodes, workload=workload, cpu_scale=0.02)
    pause = {"kind": "pause", "node": "paused", "at": "1s", "for": "1min"}
    result = testbed.run(job, faults=[pause], simulate=False)
    assert len(result.events("task_valid")) == 2
    assert not result.events("node_lost")
