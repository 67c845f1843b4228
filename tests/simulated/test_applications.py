"""The twin's cluster, apart from what an experiment file can ask of it."""

from functools import partial

import applications

from testbed.results.folder import RunFolder
from testbed.simulation.application import SimulatedBoinc
from testbed.simulation.simulator import simulation


def test_a_job_is_submitted_during_the_run_and_reads_the_first_ones_output(tmp_path):
    loaded = applications.count_then_total(tmp_path)
    with simulation(loaded) as world:
        disk = world.server_disk
        staged, second = applications.stage_with_the_second_held_back(loaded, disk, emulated=False)
        application = partial(applications.ThenAnother, partial(SimulatedBoinc, staged), second)
        state = world.run(application, RunFolder.create(loaded, tmp_path / "run"), lambda _: None)
        applications.assert_the_second_read_the_first(state, disk)
