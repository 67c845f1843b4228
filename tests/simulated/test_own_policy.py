"""A policy in the user's own file."""

from pathlib import Path

import pytest
from helpers import settings

from testbed import BadInput, load, run, scheduling

JOB = settings(4, workload={"model": {"map_output": "1MB"}, "maps": 6})
HEAD = """from testbed.scheduling.policy import *
class Mine(Policy):
    def __init__(self, favourite="n-1"):
        self.favourite = favourite
    def decide(self, view, changes):
        for unit in view.pending():
"""
FIFO = """for node in view.waiting():
                if unit.unsent and node.can_take(unit):
                    yield Assign(unit, node)"""


def policy(folder, body, more=""):
    (file := folder / "my policy.py").write_text(f"{HEAD}            {body}\n{more}")
    return {"scheduler": file}


@pytest.mark.parametrize("name", ["fifo", "greenmap", "balanced", "adaptive"])
def test_a_bundled_policy_runs_unchanged_as_a_users_file(testbed, tmp_path, name):
    copy = tmp_path / "copy.py"
    copy.write_bytes(Path(scheduling.__file__).with_name(f"{name}.py").read_bytes())
    bundled, own = (
        testbed.run("greenmap-small", settings={"scheduler": each}) for each in (name, copy)
    )
    assert own.events() == bundled.events()
    assert str(copy) in own.summary["input_hashes"]


def test_options_reach_the_class_and_survive_in_the_stored_experiment(testbed, tmp_path):
    body = "if (node := view.nodes[self.favourite]).can_take(unit): yield Assign(unit, node)"
    changes = policy(tmp_path, body) | {"scheduler.favourite": "n-3", "boinc.replicas": 1}
    first = testbed.run(JOB, settings=changes)
    again = testbed.run(first.folder / "experiment.yaml", settings={"scheduler.favourite": "n-2"})
    assert {each["node"] for each in first.events("task_sent")} == {"n-3"}
    assert {each["node"] for each in again.events("task_sent")} == {"n-2"}


def test_waiting_nodes_can_be_given_tasks_while_they_are_listed(testbed, tmp_path):
    result = testbed.run(JOB, settings=policy(tmp_path, FIFO) | {"topology.nodes.n.cores": 3})
    assert len({each["time"] for each in result.events("task_sent", stage="map")}) == 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("yield from [Assign(unit, view.nodes['n-1'])] * 2", "no node gets two replicas"),
        ("yield Assign(unit, view.nodes['n-1'])", "n-1 has no room"),
        ("yield from (Assign(unit, n) for n in view.nodes.values())", "has no unsent replica"),
        ("yield Assign(unit, view.server)", "only set-up and clean-up"),
        ("yield Assign(unit, 'n-1')", "Assign(unit, str) is not an action"),
        ("yield WakeAt(view.now)", "not a time after view.now"),
        ("yield Split([unit], 0)", "can be cut"),
        ("yield Split(unit, 2)", "Split(unit, int) is not an action"),
        ("yield 1 / 0", "line 7, in decide\n    yield 1 / 0"),
        ("pass", "gives idle nodes no task"),
    ],
)
@pytest.mark.parametrize("poll", ["held", "1s"])
def test_a_bad_decision_ends_the_run_and_is_named(testbed, tmp_path, body, cause, poll):
    changes = policy(tmp_path, body) | {"boinc.poll": poll}
    (error,) = testbed.run(JOB, settings=changes, expect="failed").summary["errors"]
    assert cause in error


@pytest.mark.parametrize(
    ("order", "cause"), [("[None]", "AttributeError"), ("[]", "must give each holder once")]
)
def test_holders_that_are_not_the_holders(testbed, tmp_path, order, cause):
    changes = policy(tmp_path, FIFO, f"    def order_holders(self, *_): return {order}")
    assert cause in testbed.run(JOB, settings=changes, expect="failed").summary["errors"][0]


def test_a_policy_that_waits_for_a_dead_node_ends_the_run(testbed, tmp_path):
    body = "if (node := view.nodes['n-1']).can_take(unit): yield Assign(unit, node)"
    changes = policy(tmp_path, body) | {"boinc.replicas": 1}
    death = {"kind": "kill", "node": "n-1", "when": "map_validated"}
    (error,) = testbed.run(JOB, faults=[death], settings=changes, expect="failed").summary["errors"]
    assert "without n-1, the policy gives idle nodes no task" in error


def test_scaling_does_not_hide_a_stuck_policy(testbed, tmp_path):
    changes = policy(tmp_path, "pass") | {"scheduler.scaling": {}, "power.stack_size": 2}
    (error,) = testbed.run(JOB, settings=changes, expect="failed").summary["errors"]
    assert "gives idle nodes no task" in error


@pytest.mark.parametrize(
    ("more", "options", "cause"),
    [
        ("class Other(Policy): pass", {}, "defines 2 policies"),
        ("def broken(:", {}, "SyntaxError"),
        ("", {"scheduler.favorite": 1}, "unexpected keyword argument 'favorite'"),
    ],
)
def test_a_bad_file_is_refused_before_the_run(tmp_path, more, options, cause):
    with pytest.raises(BadInput, match=cause):
        run(JOB, policy(tmp_path, FIFO, more) | options, simulate=True, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_misspelt_policy():
    with pytest.raises(BadInput, match="Did you mean 'balanced'"):
        load(JOB, {"scheduler": "balance"})
