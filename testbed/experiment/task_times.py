"""How long a modelled job's tasks last."""

from testbed.experiment.model import PAPER_STARTUP_SECONDS, PAPER_TASK_SECONDS, Model
from testbed.experiment.workload import Job, Trace


class TaskTimes:
    """A model's times, all scaled alike so that a map lasts `task_time`."""

    def __init__(self, settings: Job | Trace) -> None:
        self.model = model = settings.model or Model()
        unscaled = sum(phase.time for phase in model.map)
        self.scale = (settings.task_time or unscaled) / unscaled
        shapes = model.setup, model.map, model.reduce or model.map, model.cleanup
        self.phases = {
            stage: [(phase.time * self.scale, phase.busy) for phase in shape]
            for stage, shape in zip(("setup", "map", "reduce", "cleanup"), shapes, strict=True)
            if shape
        }
        usual = unscaled * PAPER_STARTUP_SECONDS / PAPER_TASK_SECONDS
        self.startup = self.scale * (usual if model.startup is None else model.startup)

    def seconds(self, stage: str) -> float:
        return sum(seconds for seconds, _ in self.phases.get(stage, ()))
