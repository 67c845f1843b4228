"""What emulating an experiment takes of the machine, estimated beforehand."""

from typing import NamedTuple

from testbed.experiment import Experiment
from testbed.workload.plan import Staged

# Measured, and rounded up: Ray's head with the emulator, an idle node, and a task's interpreter.
_RUN_BYTES, _NODE_BYTES, _TASK_BYTES = 500_000_000, 25_000_000, 10_000_000
_HELD_FOR_EACH_BYTE = 20  # what Python can make of a byte of input


class Forecast(NamedTuple):
    """How the twin expects a run to go. Rates are those of its busiest moment."""

    seconds: float | None  # None if the twin did not reach the end
    task_cores: float
    bytes_per_second: float
    cpu_seconds: float  # of one replica of each real task
    shortest_task: float  # of those that are paced, on a core of speed 1; a policy may have cut it


def memory_needed(experiment: Experiment, staged: Staged) -> int:
    nodes, replicas = experiment.topology.clients, experiment.boinc.replicas
    tasks, held = 0, 0
    for plan in staged.plans:
        tasks += max(len(stage.works) * getattr(replicas, stage.kind, 1) for stage in plan.stages)
        if plan.id in staged.real:
            size = sum(file.size for file in plan.splits) or plan.memory
            held = max(held, min(plan.memory, _HELD_FOR_EACH_BYTE * size))
    at_once = min(tasks, sum(node.slots for node in nodes))
    return _RUN_BYTES + _NODE_BYTES * (len(nodes) + 1) + at_once * (_TASK_BYTES + held)
