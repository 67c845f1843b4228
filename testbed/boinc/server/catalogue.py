"""Where each unit's files are: on the server, on the volunteers, or on both."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from testbed.boinc.messages import File, Input, Peer, Task
from testbed.boinc.plans import Shuffle
from testbed.boinc.server.jobs import Dependency, JobState
from testbed.boinc.server.workunit import Replica, WorkUnit
from testbed.experiment.boinc import Boinc

Holders = Callable[[WorkUnit, File], tuple[Peer, ...]]


class Catalogue:
    def __init__(self, settings: Boinc, jobs: Mapping[int, JobState]) -> None:
        self._settings, self._jobs = settings, jobs
        self._keepers: defaultdict[File, dict[str, None]] = defaultdict(dict)  # of sticky files

    def describe(self, replica: Replica, holders: Holders | None) -> Task:
        """The task as it is sent. Holders are listed now, to include the latest valid copies.

        A plain BOINC client is told of none.
        """
        unit, job = replica.unit, self._jobs[replica.unit.job]
        stage, work = unit.planned, unit.work
        seeds = tuple(unit.seeds.values()) if holders else ()

        def from_outside(file: File, sticky: bool) -> Input:
            """Nodes stop serving a job's files when it ends, so another job's are like these."""
            return Input(file, seeds, True, sticky, seeded=replica.seed is not None)

        inputs = [from_outside(work.input, stage.shares_input)] if work.input else []
        all_uploaded = self._settings.transfers != "peers-only"
        inputs += [
            Input(
                file,
                holders(writer, file) if holders else (),
                all_uploaded or self.is_uploaded(writer),
                sticky,
            )
            if writer.job == unit.job
            else from_outside(file, sticky)
            for writer, file, sticky in job.sources(unit)
        ]
        return Task(
            *(replica.name, unit.name, unit.job, unit.stage, stage.program, tuple(inputs)),
            *(stage.output_count, job.plan.memory, replica.deadline, work.load),
            uploads=self.is_uploaded(unit),
            serves=self.is_served(unit),
            arguments="" if work.load else str(job.arguments(unit)),
        )

    def is_uploaded(self, unit: WorkUnit) -> bool:
        return self._settings.transfers != "peers-only" or not self._is_intermediate(unit)

    def is_served(self, unit: WorkUnit) -> bool:
        is_read = unit.stage == "map" or self._is_intermediate(unit)
        return is_read and self._settings.transfers != "server"

    def is_seeded(self, unit: WorkUnit) -> bool:
        """Whether it has input from outside its job, which replicas pass on to each other."""
        if self._settings.inputs != "peers":
            return False
        sources = self._jobs[unit.job].sources(unit)
        return bool(unit.work.input) or any(each.writer.job != unit.job for each in sources)

    def on_peers_only(self, unit: WorkUnit) -> list[Dependency]:
        sources = self._jobs[unit.job].sources(unit)
        return [each for each in sources if not self.is_uploaded(each.writer)]

    def has_holders(self, unit: WorkUnit) -> bool:
        return all(writer.holders() for writer, _, _ in self.on_peers_only(unit))

    def bytes_held(self, unit: WorkUnit) -> Counter[str]:
        """How much of its input each node has, as far as the server knows."""
        held = Counter[str]()
        for file in self._sticky_inputs(unit):
            held.update(dict.fromkeys(self._keepers[file], file.size))
        for writer, file, sticky in self._jobs[unit.job].sources(unit):
            nodes = {copy.node: None for copy in writer.holders() if writer.job == unit.job}
            kept = self._keepers[file] if sticky else {}
            held.update({node: file.size for node in nodes if node not in kept})
        return held

    def computed(self, replica: Replica) -> None:
        for file in self._sticky_inputs(replica.unit):
            self._keepers[file][replica.node] = None

    def _is_intermediate(self, unit: WorkUnit) -> bool:
        return unit.planned.id in self._jobs[unit.job].plan.intermediate_stages

    def _sticky_inputs(self, unit: WorkUnit) -> list[File]:
        stage = unit.planned
        own = [unit.work.input] if unit.work.input and stage.shares_input else []
        if all(isinstance(each, Shuffle) for each in stage.inputs):
            return own
        return own + [each.file for each in self._jobs[unit.job].sources(unit) if each.sticky]
