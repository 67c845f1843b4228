"""A wheel and a git URL, installed afresh and used outside the checkout.

`TESTBED_PYTHONS` lists the interpreters to try. By default it is this one.
"""

import json
import os
import subprocess
import sys

import pytest
from helpers import REPOSITORY, TESTBED

PYTHONS = os.environ.get("TESTBED_PYTHONS", sys.executable).split()
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
SMALL = "--set=workload.input={generate: 100kB}", "--set=topology=ring", "--set=workload.maps=2"


def test_a_wheel_has_the_bundled_files(tmp_path):
    """With the dependencies that are here already, which is quick."""
    install = "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site", REPOSITORY
    subprocess.run([sys.executable, "-m", *install], check=True)
    outside = {"cwd": tmp_path, "env": CLEAN | {"PYTHONPATH": str(tmp_path / "site")}}
    where = [sys.executable, "-c", "import testbed; print(testbed.__file__)"]
    assert subprocess.check_output(where, text=True, **outside).startswith(str(tmp_path))
    for arguments in ("init", "mine"), ("run", "demo", "--simulate", *SMALL, "--out", "run"):
        subprocess.run([*TESTBED, *arguments], check=True, **outside)
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.slow
@pytest.mark.containers
@pytest.mark.parametrize("python", PYTHONS)
def test_a_wheel_and_a_git_url(tmp_path, python):
    def call(*command):
        subprocess.run(command, cwd=tmp_path, env=CLEAN, check=True)

    def use(name):
        call("venv/bin/testbed", "init", f"{name}-starter")
        call("venv/bin/testbed", "run", "demo", *SMALL, "--out", name)
        assert json.loads((tmp_path / name / "summary.json").read_text())["output_checked"]
        assert (tmp_path / name / "report.html").exists()

    pip = "venv/bin/pip", "--quiet"
    call(python, "-m", "venv", "venv")
    call(*pip, "wheel", "--no-deps", REPOSITORY)
    call(*pip, "install", "--no-compile", *tmp_path.glob("*.whl"))
    use("wheel")
    call(*pip, "uninstall", "--yes", "testbed")
    git = "git", "--git-dir=copy.git", f"--work-tree={REPOSITORY}"  # with what is not committed
    call(*git, "init", "--quiet")
    call(*git, "add", "--all")
    call(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "--quiet", "--message=Copy")
    call(*pip, "install", f"git+{(tmp_path / 'copy.git').as_uri()}")
    use("git")
