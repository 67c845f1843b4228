"""The server's books: jobs, units and replicas. Every change is stored and recorded.

The ledger is told facts and times. It never waits, and it does not know who is connected.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from sortedcontainers import SortedDict

from testbed.boinc.jobs import Job, JobPlan
from testbed.boinc.messages import Input, Peer, Report, Task, output_names
from testbed.boinc.store import Store
from testbed.boinc.workunit import Replica, Rules, State, Work, WorkUnit
from testbed.events import Record
from testbed.experiment import Experiment
from testbed.scheduling.policy import HOUSEKEEPING


class Ledger:
    def __init__(
        self, experiment: Experiment, plans: Sequence[JobPlan], store: Store, record: Record
    ) -> None:
        self.jobs: dict[int, Job] = {}
        self.replicas: dict[str, Replica] = {}
        self._newly_ended: list[Job] = []
        self._newly_pending: list[WorkUnit] = []
        self._settings = experiment.boinc
        self._store = store
        self._record = record
        self._shuffle = experiment.random("holders").shuffle
        self._pending: SortedDict[tuple[int, int], WorkUnit] = SortedDict()
        self._next_serial = 0
        nodes = experiment.topology.clients
        self._candidates = cache(lambda memory: sum(node.fits(memory) for node in nodes))
        self._restore({plan.id: plan for plan in plans})

    def pending(self) -> Iterator[WorkUnit]:
        """Units with unsent replicas, oldest first. They may be sent while this is read."""
        serial = -1, 0
        while (index := self._pending.bisect_right(serial)) < len(self._pending):
            serial, unit = self._pending.peekitem(index)
            yield unit

    def take_newly_pending(self) -> list[WorkUnit]:
        units, self._newly_pending = self._newly_pending, []
        return units

    def take_newly_ended(self) -> list[Job]:
        jobs, self._newly_ended = self._newly_ended, []
        return jobs

    def undecided(self) -> list[WorkUnit]:
        stages = (units for job in self.jobs.values() for units in job.stages.values())
        return [unit for units in stages for unit in units if not unit.decided]

    def submit(self, plan: JobPlan, now: float) -> None:
        job = self.jobs[plan.id] = Job(plan, now)
        self._store.save_job(plan.id, now, ended=False)
        maps, reduces = plan.unit_count("map"), plan.unit_count("reduce")
        self._record("job_submitted", job=plan.id, maps=maps, reduces=reduces)
        self._advance(job)

    def send(self, unit: WorkUnit, node: str, address: str | None, now: float) -> Replica:
        serves = unit.stage == "map" and self._settings.transfers != "server"
        holder = Peer(node, address) if address and serves else None
        replica = unit.send(node, now + self._settings.deadline, holder, now)
        self.replicas[replica.name] = replica
        self._changed(replica)
        return replica

    def describe(self, replica: Replica, with_holders: bool) -> Task:
        """The task as it is sent. Holders are listed now, to include the latest valid copies."""
        unit, job = replica.unit, self.jobs[replica.unit.job]
        stage = job.plan.stages[unit.stage]
        inputs = [Input(unit.work.input)] if unit.work.input else []
        if unit.stage == "reduce" and job.plan.stages["map"].output_count:
            inputs = [
                Input(outputs[unit.position], self._holders(source) if with_holders else ())
                for source, outputs in zip(job.stages["map"], job.accepted("map"), strict=True)
            ]
        return Task(
            *(replica.name, unit.name, unit.job, unit.stage, stage.program, tuple(inputs)),
            *(stage.output_count, job.plan.memory, replica.deadline, unit.work.burn),
        )

    def output_names(self, replica: Replica) -> list[str]:
        stage = self.jobs[replica.unit.job].plan.stages[replica.unit.stage]
        return output_names(replica.name, stage.output_count)

    def can_replace(self, units: list[WorkUnit]) -> bool:
        whole = all(
            u.stage == "map" and not (u.replicas or u.decided or u.serial[1]) for u in units
        )
        return bool(units) and whole and self._span(units)[1] == units

    def replace(self, units: list[WorkUnit], works: list[Work]) -> None:
        """Put pieces in the place of some maps, so that the input keeps its order."""
        first, job, (place, _) = units[0], self.jobs[units[0].job], self._span(units)
        for piece, work in enumerate(works, start=1):
            serial = first.serial[0], piece
            self._create(WorkUnit(serial, first.job, "map", first.position, first.rules, work))
        self._newly_pending[-len(works) :] = []  # the policy knows: it made them
        maps = job.stages["map"]
        maps[place : place + len(units)] = [maps.pop() for _ in works][::-1]
        job.undecided -= len(units)
        for unit in units:
            unit.abandoned = True
            del self._pending[unit.serial]
            self._store.delete_unit(unit)
            self._record("map_cut", job=unit.job, unit=unit.name, unsent=0)

    def expire(self, replica: Replica) -> None:
        replica.state = State.LATE
        self._changed(replica)

    def accept(self, replica: Replica, report: Report) -> None:
        unit, job = replica.unit, self.jobs[replica.unit.job]
        unit.accept(replica, report)
        self._changed(replica)
        if unit.abandoned:
            return
        was_decided = unit.decided
        for judged in unit.validate():
            self._changed(judged)
        if failure := unit.failure():
            self.fail(job, failure)
        elif unit.decided and not was_decided:
            self._store.save_unit(unit)
            self._record(f"{unit.stage}_validated", job=unit.job, unit=unit.name, node=replica.node)
            job.undecided -= 1
            if not job.undecided:
                self._advance(job)

    def fail(self, job: Job, cause: str) -> None:
        for units in job.stages.values():
            for unit in units:
                unit.abandoned = unit.canonical is None
                self._pending.pop(unit.serial, None)
        self._end(job, "job_failed", cause=cause)

    def _span(self, units: list[WorkUnit]) -> tuple[int, list[WorkUnit]]:
        """Where the first of these maps is in its job, and as many maps from there."""
        maps = self.jobs[units[0].job].stages["map"]
        place = maps.index(units[0])
        return place, maps[place : place + len(units)]

    def _advance(self, job: Job) -> None:
        """Create the next stage's units: the paper's dynamic creation of reduces."""
        if (stage := job.next_stage) is None:
            last = "reduce" if "reduce" in job.stages else "map"
            outputs = [file.name for files in job.accepted(last) for file in files]
            self._end(job, "job_finished", outputs=outputs)
            return
        rules = self._rules(job.plan, stage)
        for position, work in enumerate(job.plan.stages[stage].works):
            self._create(
                WorkUnit((self._next_serial, 0), job.plan.id, stage, position, rules, work)
            )

    def _create(self, unit: WorkUnit) -> None:
        self._add(unit)
        self._store.save_unit(unit)
        self._record(f"{unit.stage}_created", job=unit.job, unit=unit.name, unsent=unit.unsent)

    def _end(self, job: Job, event: str, **fields: object) -> None:
        job.ended = True
        self._newly_ended.append(job)
        self._store.save_job(job.plan.id, job.submitted, ended=True)
        self._record(event, job=job.plan.id, **fields)

    def _add(self, unit: WorkUnit) -> None:
        job = self.jobs[unit.job]
        job.stages.setdefault(unit.stage, []).append(unit)
        job.undecided += not unit.decided
        self._next_serial = max(self._next_serial, unit.serial[0] + 1)
        self.replicas.update((replica.name, replica) for replica in unit.replicas.values())
        self._file(unit)

    def _file(self, unit: WorkUnit) -> int:
        """Keep a unit among the pending while it has unsent replicas, and give their number."""
        if not (unsent := unit.unsent):
            self._pending.pop(unit.serial, None)
        elif unit.serial not in self._pending:
            self._pending[unit.serial] = unit
            self._newly_pending.append(unit)
        return unsent

    def _changed(self, replica: Replica) -> None:
        unit = replica.unit
        self._store.save_replica(replica)
        self._record(
            f"task_{replica.state}",
            job=unit.job,
            stage=unit.stage,
            unit=unit.name,
            task=replica.name,
            node=replica.node,
            unsent=self._file(unit),
        )

    def _holders(self, unit: WorkUnit) -> tuple[Peer, ...]:
        holders = [replica.holder for replica in unit.having(State.VALID) if replica.holder]
        self._shuffle(holders)  # so that no one mapper is asked first by every reducer
        return tuple(holders)

    def _rules(self, plan: JobPlan, stage: str) -> Rules:
        boinc = self._settings
        limits = boinc.max_errors, boinc.max_replicas, self._candidates(plan.memory), plan.memory
        if stage in HOUSEKEEPING:  # they have no output to compare
            return Rules(1, 1, *limits)
        return Rules(getattr(boinc.replicas, stage), boinc.quorum, *limits)

    def _restore(self, plans: dict[int, JobPlan]) -> None:
        for number, submitted, ended in self._store.jobs():
            self.jobs[number] = Job(plans[number], submitted, ended=ended)
        for unit in self._store.units(lambda job, stage: self._rules(plans[job], stage)):
            unit.abandoned = self.jobs[unit.job].ended and unit.canonical is None
            self._add(unit)
