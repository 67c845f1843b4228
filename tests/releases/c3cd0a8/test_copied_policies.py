"""This release's manual said that its bundled policies run as files of the user's own."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["greenmap", "balanced"])
def test_a_copy_of_a_stack_aware_policy_still_evens_the_load(testbed, name):
    def loss(scheduler):
        result = testbed.run("greenmap", settings={"scheduler": scheduler}, simulate=True)
        return result.summary["power"]["stack_loss_watts"]

    assert loss(str(Path(__file__).parent / "policies" / f"{name}.py")) < loss("fifo")
