"""The `carbon` policy delays jobs into cleaner hours, and never past their slack."""

from math import sin, tau
from random import Random

import pytest
from helpers import experiment, simulate
from pydantic import ValidationError

HOUR = 3600
JOB = {"maps": 4, "reduces": 0, "model": {"map": "2h", "spread": "0%"}}


def grid(folder, grams):
    rows = [f"{hour * HOUR},{value}" for hour, value in enumerate(grams)]
    (file := folder / "grid.csv").write_text("\n".join(["time (s),gCO2/kWh", *rows]))
    return {"carbon": str(file)}


def delays(result):
    sent = {e["job"]: e["time"] for e in reversed(result.events("task_sent"))}
    return [(sent[e["job"]] - e["time"]) / HOUR for e in result.events("job_submitted")]


def run(folder, grams, jobs, slack="12h", **more):
    scheduler, boinc = {"name": "carbon", "slack": slack}, {"replicas": 1, "deadline": "1d"}
    sections = {"workload": {"jobs": jobs}, "scheduler": scheduler, "boinc": boinc}
    return simulate(folder, 4, power=grid(folder, grams), **sections, **more)


def test_daily_jobs_get_nearly_the_saving_of_the_best_starts(tmp_path):
    random = Random(1)
    grams = [round(250 + 80 * sin(tau * h / 24) + random.uniform(-60, 60)) for h in range(24 * 21)]
    result = run(tmp_path, grams, [JOB | {"at": f"{day}d"} for day in range(20)])
    pairs = [[sum(grams[24 * day + h :][:2]) for h in range(13)] for day in range(20)]
    chosen = [each[round(delay)] for each, delay in zip(pairs, delays(result), strict=True)]
    at_once, best = sum(each[0] for each in pairs), sum(map(min, pairs))
    assert at_once - sum(chosen) >= 0.95 * (at_once - best) > 0
    assert max(delays(result)) <= 12 + 1e-6 and not result.events("warning")


def test_a_restarted_server_does_not_give_a_job_new_slack(tmp_path):
    kill = {"kind": "kill", "node": "server", "at": "2h", "for": "1s"}
    result = run(tmp_path, range(300, 280, -1), [JOB], slack="3h", faults=[kill])
    assert delays(result) == pytest.approx([3], abs=0.001)


@pytest.mark.parametrize(("grams", "delay"), [([100] * 20, 0), ([300, 200, 100, 100, 300], 2)])
def test_it_takes_the_earliest_of_equal_starts_that_the_file_covers(tmp_path, grams, delay):
    assert delays(run(tmp_path, grams, [JOB])) == pytest.approx([delay], abs=0.001)


def test_it_needs_a_file_and_a_users_own_slack_stays_an_argument():
    with pytest.raises(ValidationError, match="needs the grid's intensity"):
        experiment(scheduler="carbon")
    own = experiment(scheduler={"name": "mine.py", "slack": "a lot"})
    assert own.scheduler.options == {"slack": "a lot"}
