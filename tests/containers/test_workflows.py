"""Rounds and chains on containers."""

import pytest
from helpers import settings
from workflows import PAGERANK, TROUBLE, ranks_after, ranks_of

pytestmark = pytest.mark.containers


def test_ten_rounds_of_pagerank_survive_a_death_a_liar_and_a_restart(testbed):
    experiment = settings(5, workload=PAGERANK | {"iterations": 10}, boinc={"deadline": "3s"})
    result = testbed.run(experiment | {"cpu_scale": 1}, faults=TROUBLE, simulate=False)
    assert ranks_of(result) == pytest.approx(ranks_after(10), rel=1e-9)
    assert result.events("task_invalid", node="n-2") and result.events("node_restarted")
    assert len(result.events("unit_counted")) == len(result.events("round_began")) == 10


def test_sources_ranges_and_counters_reach_ours_and_stock_clients(testbed, tmp_path):
    (tmp_path / "a.txt").write_text("red\t1\nblue\t2\n")
    (tmp_path / "b.txt").write_text("blue\t3\nred\t4\n")
    counting = "echo reporter:counter:tasks,run,1 >&2; cat"
    inputs = [str(tmp_path / name) for name in ("a.txt", "b.txt")]
    jobs = [
        {
            "name": "both",
            "job": "join",
            "input": inputs,
            "maps": 1,
            "reduces": 1,
            "partition": "range",
        },
        {"job": {"mapper": counting}, "input": {"from": "both"}, "maps": 1},
    ]
    nodes = [{"name": "stock", "client": "stock"}, {"name": "n"}]
    result = testbed.run(settings(nodes, workload={"jobs": jobs}), simulate=False)
    assert result.pairs(1) == [("blue", "2\t3"), ("red", "1\t4")]
    assert result.summary["counters"] == {"tasks": {"run": 1}}
