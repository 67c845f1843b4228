"""Run with `pytest`, or with `pytest --emulate` for containers."""

from pathlib import Path

EXPERIMENT = Path(__file__).with_name("experiment.yaml")


def test_the_job_survives_a_liar_and_a_death(testbed):
    result = testbed.run(
        EXPERIMENT,
        faults=[
            {"kind": "corrupt", "node": "home-1"},
            {"kind": "kill", "node": "lab-1", "when": "map_validated"},
        ],
    )
    assert result.events("task_invalid", node="home-1")
    assert result.summary["reissues"] > 0
