"""Random fault schedules. `make soak` runs many more than the suite does."""

import os

import pytest
from schedules import random_experiment

from containers.live import leftovers

ON_CONTAINERS = int(os.environ.get("SOAK_CONTAINERS", 1))


@pytest.mark.containers
@pytest.mark.parametrize("seed", range(ON_CONTAINERS))
def test_on_containers(testbed, seed):
    result = testbed.run(random_experiment(seed, real=True), simulate=False)
    assert result.summary["output_checked"]
    assert leftovers(result.events("network_built")[0]["run"]) == []
