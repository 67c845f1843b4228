"""A policy in the user's own file."""

from collections import Counter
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


def test_a_policy_is_told_of_each_verdict_and_of_a_liar_that_reported_first(testbed, tmp_path):
    spy = f"""    def tell(self, view, changes):
        with open({str(tmp_path / "told")!r}, "a") as told:
            for kind, replicas in ("reported", changes.reported), ("verdict", view.verdicts):
                told.writelines(f"{{kind}} {{each.state}}\\n" for each in replicas)
    def decide(self, view, changes, decide=decide):
        self.tell(view, changes)
        return decide(self, view, changes)"""
    liar = {"kind": "corrupt", "node": "n-1"}, {"kind": "slow", "node": "n-2"}
    result = testbed.run(JOB, faults=liar, settings=policy(tmp_path, FIFO, spy))
    told = Counter((tmp_path / "told").read_text().splitlines())
    assert (
        told["reported invalid"]
        == told["verdict invalid"]
        == len(result.events("task_invalid"))
        > 1
    )
    assert told["verdict valid"] == len(result.events("task_valid"))


@pytest.mark.parametrize(("keys", "seconds"), [({}, 60), ({"power.wake_up": "5s"}, 5)])
def test_a_stack_that_a_policy_switches_takes_its_time_to_wake(testbed, tmp_path, keys, seconds):
    body = f"""if view.now < 1 and view.stacks[0].state == "on":
                yield from (Switch(view.stacks[0], False), Switch(view.stacks[0], True))
            {FIFO}"""
    result = testbed.run(JOB, settings=policy(tmp_path, body) | keys)
    assert result.events("task_sent")[0]["time"] == pytest.approx(seconds, abs=0.01)


def test_a_policy_that_switches_everything_off_for_good_ends_the_run(testbed, tmp_path):
    changes = policy(tmp_path, "yield Switch(view.stacks[0], False)") | {"boinc.poll": "1s"}
    result = testbed.run(JOB, settings=changes | {"timeout": "1h"}, expect="failed")
    assert "gives idle nodes no task" in result.summary["errors"][0]
