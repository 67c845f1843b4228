"""Runs and sweeps that were stored without `dilation` and `timing` keep the time that they had."""

import shutil

import pytest
from helpers import REPOSITORY, cli, run
from sweeps import finished

import testbed

STORED = REPOSITORY / "tests" / "releases" / "c3cd0a8"


def times(experiment):
    return experiment.dilation, {job.timing for job in experiment.workload.jobs}


def test_a_run_repeats_undilated_and_measured_but_a_users_own_file_has_the_new_defaults(tmp_path):
    again = run(STORED / "simulated/experiment.yaml", "--simulate", out=tmp_path / "again")
    assert times(testbed.Result(STORED / "emulated").experiment) == (1, {"measured"})
    assert times(again.experiment) == (1, {"measured"})
    assert "dilation: 1" in (again.folder / "experiment.yaml").read_text()
    assert again.events() == testbed.Result(STORED / "simulated").events()
    assert times(testbed.load(STORED / "experiment.yaml")) == ("auto", {"paced"})


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("sweep", [STORED / "experiment.yaml", "--vary=boinc.transfers=server,peers"]),
        ("demo-sweep", ["demo", "--set=workload.input.generate=1kB", "--set=workload.maps=1"]),
    ],
)
def test_a_sweep_resumes_undilated_and_runs_only_what_is_new(tmp_path, name, arguments):
    out = shutil.copytree(STORED / name, tmp_path / name)
    for repeat in 2, 3:
        before = finished(out)
        process = cli("sweep", *arguments, "--simulate", f"--repeat={repeat}", "--out", out)
        assert process.returncode == 0, process.stderr
        assert before.items() < finished(out).items()
        assert len(finished(out)) == len(before) // (repeat - 1) * repeat
    assert {testbed.Result(each).experiment.dilation for each in out.glob("runs/*")} == {1}
