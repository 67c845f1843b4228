"""The most that the nodes can draw with given numbers of tasks, which a power cap is held to."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from testbed.errors import BadInput
from testbed.experiment import Experiment
from testbed.experiment.curves import Curve
from testbed.experiment.topology import Node
from testbed.experiment.workload import job_settings
from testbed.power import equations
from testbed.words import count, listed, watts

ROUNDING = 1e-9  # watts


class Ceiling:
    """`groups` has the positions of each stack's nodes, and then of each other node by itself."""

    def __init__(self, experiment: Experiment) -> None:
        self._model, self._nodes = experiment.power, experiment.topology.clients
        self._curves = list(map(experiment.curve_of, self._nodes))
        positions, size = range(len(self._nodes)), self._model.stack_size
        self._stacked = size * len(experiment.stacks)
        self.groups = [positions[n : n + size] for n in range(0, self._stacked, size)]
        self.groups += [positions[n : n + 1] for n in positions[self._stacked :]]
        # In a long or inefficient stack, a node that draws less can add more loss than it saves.
        steepest = equations.stack_loss(np.eye(size if self._stacked else 1), self._model).max()
        self._backlash = max(0.0, float(steepest) / self._model.voltage - 1)

    def group_of(self, position: int) -> range:
        size = self._model.stack_size
        stacked = min(position, self._stacked)
        return self.groups[stacked // size + position - stacked]

    def of_node(self, position: int, tasks: int) -> float:
        return _most(self._curves[position], utilisation(self._nodes[position], tasks))

    def of_group(self, group: range, tasks: Sequence[int]) -> tuple[float, list[float]]:
        """With these tasks on its nodes, and what one more task on each node would add."""
        draws, more = (
            np.array([self.of_node(p, n + extra) for p, n in zip(group, tasks, strict=True)])
            for extra in (0, 1)
        )
        cases = np.column_stack([draws, draws[:, None] + np.diag(more - draws)])
        totals = cases.sum(axis=0)
        if len(group) > 1:
            least = sum(_least(self._curves[position]) for position in group)
            totals += self._backlash * (totals - least)
            totals += equations.stack_loss(cases / self._model.voltage, self._model)
        return float(totals[0]), (totals[1:] - totals[0]).tolist()


def utilisation(node: Node, tasks: int) -> float:
    return min(tasks, node.slots, node.cores) / node.cores


def check_cap(experiment: Experiment) -> Iterator[str]:
    """Refuses a cap under which no job can run, and gives any warning."""
    if not (cap := experiment.power.cap):
        return
    ceiling = Ceiling(experiment)
    at_rest = [ceiling.of_group(group, [0] * len(group)) for group in ceiling.groups]
    idle = sum(total for total, _ in at_rest)
    if cap + ROUNDING < idle:
        raise BadInput(
            f"power.cap: {cap:,g} W is below the {idle:,.1f} W that the idle nodes draw."
        )
    nodes = experiment.topology.clients
    needs = dict(zip(nodes, (idle + each for _, more in at_rest for each in more), strict=True))
    memory = max(job.memory for job in job_settings(experiment.workload))
    quorum = max(experiment.boinc.quorums.values())
    least = sorted(need for node, need in needs.items() if node.fits(memory))[quorum - 1]
    if cap + ROUNDING < least:
        tasks = "a task" if quorum == 1 else f"a task on any of {count(quorum, 'node')}"
        raise BadInput(f"power.cap: {cap:,g} W is too low. Running {tasks} takes {least:,.2f} W.")
    if unused := [node.name for node, need in needs.items() if cap + ROUNDING < need]:
        yield f"under the cap of {watts(cap)}, these nodes can run no task: {listed(unused)}."


@cache
def _most(curve: Curve, busiest: float) -> float:
    passed = (watts for load, watts in curve.points if load < busiest)
    return max(curve.watts(busiest), curve.offline_watts, *passed)


def _least(curve: Curve) -> float:
    return min(curve.offline_watts, *(watts for _, watts in curve.points))
