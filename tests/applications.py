"""Applications for tests. The emulator's process imports them, through PYTHONPATH."""

import asyncio

import pytest
from helpers import experiment

from testbed.application import Application
from testbed.emulation.ray.actors import Role
from testbed.workload import stage


class Idle(Application):
    """No BOINC: every node does nothing, until a file appears."""

    def __init__(self, stop_file, cluster):
        self._stop_file, self._cluster = stop_file, cluster
        self._nodes = [node.name for node in cluster.experiment.topology.everyone]

    async def start(self):
        await self._cluster.launch({node: Role() for node in self._nodes})

    async def run(self):
        while not self._stop_file.exists():
            await asyncio.sleep(0.1)

    async def stop(self):
        await self._cluster.stop(self._nodes)


class ThenAnother(Application):
    """BOINC-MR, which is given one more job just after it has begun."""

    def __init__(self, boinc_on, plan, cluster):
        self._boinc, self._plan = boinc_on(cluster), plan

    async def start(self):
        await self._boinc.start()

    async def run(self):
        running = asyncio.create_task(self._boinc.run())
        await asyncio.sleep(0.1)
        await self._boinc.submit(self._plan)
        await running

    async def stop(self):
        await self._boinc.stop()


def count_then_total(folder):
    """Two jobs. The second adds up the counts that the first has given."""
    (folder / "text").write_text("a b c a\n" * 50)
    total = {
        "mapper": """awk '{print "words\\t" $2}'""",
        "reducer": "awk '{n += $2} END {if (n) print n}'",
    }
    cost = {"start": "200ms", "map": 0, "reduce": 0}
    jobs = [
        {"name": "count", "input": str(folder / "text"), "maps": 2, "cost": cost},
        {"job": total, "input": {"from": "count"}, "maps": 2, "reduces": 1},
    ]
    return experiment(workload={"jobs": jobs})


def stage_with_the_second_held_back(loaded, disk, emulated):
    staged = stage(loaded, disk, emulated=emulated)
    return staged, staged.plans.pop()


def assert_the_second_read_the_first(state, disk):
    first, second = state.tally.jobs.values()
    assert (second.submitted, second.maps) == (pytest.approx(first.finished, abs=0.01), 2)
    assert [(disk / name).read_text().split() for name in second.outputs] == [["200"]]
