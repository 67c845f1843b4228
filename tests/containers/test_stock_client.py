"""Debian's own BOINC client, which we did not write, against our server."""

import pytest
from helpers import settings

pytestmark = pytest.mark.containers

# It spends about 14 s on each round of tasks, so there are only two rounds.
WORKLOAD = {"input": {"generate": "200kB"}, "maps": 3, "reduces": 2}
STOCK = {"name": "stock", "count": 2, "cores": 3, "client": "stock"}


def run(testbed, nodes, **boinc):
    job = settings(nodes, workload=WORKLOAD, boinc=boinc, timeout="3min")
    result = testbed.run(job, simulate=False)
    assert result.summary["output_checked"]
    assert "Starting BOINC client version" in (result.folder / "logs/stock-1.log").read_text()
    return result


def test_stock_clients_alone(testbed):
    result = run(testbed, [STOCK])
    assert result.summary["tasks"] == {"map": {"valid": 6}, "reduce": {"valid": 4}}


def test_stock_and_mr_clients_validate_each_other(testbed):
    result = run(testbed, [STOCK | {"count": 1}, {"name": "mr", "count": 2}], replicas=3, quorum=3)
    assert len(result.events("task_valid", node="stock-1")) == 5
    assert "stock-1" not in {each["source"] for each in result.events("downloaded")}
