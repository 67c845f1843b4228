"""Runs whose critical path can be worked out on paper."""

import pytest
from helpers import simulate

from testbed.report.critical_path import totals
from testbed.report.run_page import path_in_words
from testbed.report.stored import StoredRun

ALONE = {"replicas": 1}


def job(maps=1, reduces=0, **model):
    return {"maps": maps, "reduces": reduces, "model": {"map": "10s", "spread": "0%"} | model}


def explain(folder, nodes, **sections):
    run = StoredRun(simulate(folder, nodes, **sections).folder)
    moments = [run.ended] + [wait.began for wait in run.path]
    assert [wait.ended for wait in run.path] + [run.began] == moments
    assert sum(totals(run.path).values()) == pytest.approx(run.seconds)
    return [sentence.striptags() for sentence in path_in_words(run)], totals(run.path)


def test_a_slow_node_holds_up_each_stage(tmp_path):
    nodes = [{"name": "fast"}, {"name": "slow", "speed": 0.25}]
    words, _ = explain(tmp_path, nodes, workload=job(1, 1, reduce="5s"))
    assert words == [
        "The last 20 s waited for slow to compute reduce 0.",
        "The first 40 s waited for slow to compute map 0.",
    ]


def test_a_straggler_that_the_quorum_does_not_need_is_not_blamed(tmp_path):
    nodes = [{"name": "fast"}, {"name": "fair", "speed": 0.5}, {"name": "slow", "speed": 0.1}]
    words, _ = explain(tmp_path, nodes, workload=job(), boinc={"replicas": 3, "quorum": 2})
    assert words == ["All 20 s waited for fair to compute map 0."]


def test_a_thin_link_is_told_from_a_slow_processor(tmp_path):
    nodes = [{"name": "fast"}, {"name": "thin", "down": "1Mbit/s"}]
    workload = job(1, 1, map_output="5MB", reduce="1s")
    words, parts = explain(tmp_path, nodes, workload=workload, boinc={"transfers": "server"})
    assert words[0] == "The last 42.8 s waited for thin to download reduce 0."
    on_the_wire = 5e6 * 8 * 1514 / 1448 / 1e6
    assert (parts["download"], parts["compute"]) == pytest.approx((on_the_wire, 11), abs=0.1)


def test_tasks_that_queue_for_one_node_are_all_on_the_path(tmp_path):
    words, _ = explain(tmp_path, 1, workload=job(3), boinc=ALONE)
    assert words == [
        "The last 10 s waited for n-1 to compute map 2.",
        "From 10 s, 10 s waited for n-1 to compute map 1.",
        "The first 10 s waited for n-1 to compute map 0.",
    ]


def test_a_dead_node_costs_its_deadline(tmp_path):
    nodes = [{"name": "doomed", "cores": 2}, {"name": "spare"}]  # the most free slots come first
    faults = [{"kind": "kill", "node": "doomed", "at": "4s"}]
    boinc = ALONE | {"deadline": "30s"}
    words, parts = explain(tmp_path, nodes, workload=job(), boinc=boinc, faults=faults)
    assert words == [
        "The last 10 s waited for spare to compute map 0.",
        "The first 30 s waited for doomed to miss its deadline for map 0. "
        "doomed was down for 26 s of that.",
    ]
    assert parts["late"] == pytest.approx(30)


def test_an_outage_is_not_counted_as_computing(tmp_path):
    faults = [{"kind": "kill", "node": "n-1", "at": "4s", "for": "20s"}]
    words, parts = explain(tmp_path, 1, workload=job(), boinc=ALONE, faults=faults)
    assert words[0].endswith("n-1 was down for 20 s of that.")
    assert (parts["compute"], parts["other"]) == pytest.approx((4 + 10, 20), abs=0.01)


def test_a_lie_costs_another_replica(tmp_path):
    nodes = [{"name": "liar", "cores": 2, "speed": 0.5}, {"name": "a", "cores": 2}, {"name": "b"}]
    words, _ = explain(
        tmp_path,
        nodes,
        workload=job(output="1kB", map_output="1kB"),
        faults=[{"kind": "corrupt", "node": "liar"}],
    )
    assert words == [
        "The last 10 s waited for b to compute map 0.",
        "The first 20 s waited for liar to compute map 0. "
        "The results disagreed, so one more replica was needed.",
    ]


def test_a_job_that_comes_to_an_idle_cluster_owes_nothing_to_earlier_ones(tmp_path):
    jobs = [job() | {"at": "0s"}, job() | {"at": "25s"}]
    words, _ = explain(tmp_path, 1, workload={"jobs": jobs}, boinc=ALONE)
    assert words == [
        "The last 10 s waited for n-1 to compute map 0 of job 1.",
        "The first 25 s waited for job 1 to be submitted.",
    ]


def test_time_that_a_policy_holds_a_task_is_the_schedulers(tmp_path):
    scheduler = {"name": "greenmap", "timer": "7s"}
    words, parts = explain(tmp_path, 4, workload=job(), boinc=ALONE, scheduler=scheduler)
    assert words[1].startswith("The first 7 s waited for the scheduler to give map 0 to n-")
    assert parts["scheduler"] == pytest.approx(7)


def test_a_task_held_in_the_buffer_is_not_counted_as_computing(tmp_path):
    words, _ = explain(tmp_path, 1, workload=job(2), boinc=ALONE | {"buffer": 1})
    assert words == [
        "All 20 s waited for n-1 to compute map 1 (10 s). Messages or a wait for a slot took 10 s."
    ]


def test_a_stopped_run_names_what_it_still_waited_for(tmp_path):
    nodes = [{"name": "fast"}, {"name": "slow", "speed": 0.01}]
    words, _ = explain(tmp_path, nodes, workload=job(), timeout="1min", status="failed")
    assert words == ["All 60 s waited for slow to finish map 0. Then the run stopped."]


@pytest.mark.parametrize("scheduler", ["fifo", "balanced", "adaptive"])
def test_the_path_has_no_gap_amid_churn_and_lost_maps(tmp_path, scheduler):
    churn = {"kind": "churn", "node": "n", "uptime": "60s", "downtime": "10s", "disk": "lost"}
    _, parts = explain(
        tmp_path,
        [{"name": "n", "count": 8, "up": "10Mbit/s", "delay": "10ms"}],
        workload=job(12, 3, input="10MB", map_output="20MB"),
        boinc={"transfers": "peers-only", "deadline": "60s", "buffer": 1},
        scheduler=scheduler,
        faults=[churn],
    )
    assert min(parts.values()) >= 0 and parts["compute"] >= 10
