"""The server's books: jobs, units and replicas. Every change is stored and recorded.

The ledger is told facts and times. It never waits, and it does not know who is connected. Its
events are written only once they are committed, so a killed server is never seen to repeat itself.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

from testbed import events
from testbed.boinc.messages import File, Input, Peer, Report, Task, output_names
from testbed.boinc.plans import JobPlan, Stage, Work
from testbed.boinc.server.backlog import Backlog
from testbed.boinc.server.store import Store
from testbed.boinc.server.workunit import Replica, Rules, Serial, State, WorkUnit
from testbed.events import Event, Record
from testbed.experiment import Experiment
from testbed.scheduling.policy import HOUSEKEEPING


@dataclass(eq=False)
class JobState:
    plan: JobPlan
    submitted: float
    stages: dict[str, list[WorkUnit]] = field(default_factory=dict)  # those begun so far, by id
    undecided: int = 0  # units of the current stage
    ended: bool = False

    @property
    def next_stage(self) -> Stage | None:
        return next((stage for stage in self.plan.stages if stage.id not in self.stages), None)

    @property
    def succeeded(self) -> bool:
        return self.next_stage is None and not self.undecided

    def units(self) -> list[WorkUnit]:
        originals = [unit for units in self.stages.values() for unit in units]
        return originals + [repeat for unit in originals for repeat in unit.repeats]

    def accepted(self, stage_id: str) -> list[tuple[File, ...]]:
        """The canonical outputs of each unit of a stage that is complete."""
        return [unit.canonical.outputs for unit in self.stages[stage_id] if unit.canonical]

    def output(self) -> list[File]:
        return [file for files in self.accepted(self.plan.output_stage.id) for file in files]


class Ledger:
    def __init__(
        self, experiment: Experiment, plans: Sequence[JobPlan], store: Store, record: Record
    ) -> None:
        self.plans = {plan.id: plan for plan in (*plans, *store.plans())}
        self.jobs: dict[int, JobState] = {}
        self.replicas: dict[str, Replica] = {}
        self.backlog = Backlog()
        self._newly_ended: list[JobState] = []
        self._newly_pending: list[WorkUnit] = []
        self._settings = experiment.boinc
        self._store = store
        self._write = record
        self._uncommitted: list[Event] = []
        self._record = self._uncommitted.append
        self._next_serial = 0
        self._nodes = nodes = experiment.topology.clients
        self._candidates = cache(lambda memory: sum(node.fits(memory) for node in nodes))
        self._restore()

    def commit(self) -> None:
        self._store.commit(self._uncommitted)
        for event in self._uncommitted:
            self._write(event)
        self._uncommitted.clear()

    def take_newly_pending(self) -> list[WorkUnit]:
        units, self._newly_pending = self._newly_pending, []
        return units

    def take_newly_ended(self) -> list[JobState]:
        jobs, self._newly_ended = self._newly_ended, []
        return jobs

    def undecided(self) -> list[WorkUnit]:
        running = (job for job in self.jobs.values() if not job.ended)
        return [unit for job in running for unit in job.units() if not unit.decided]

    def add_plan(self, plan: JobPlan) -> None:
        """For a job that was not known before the run."""
        self.plans[plan.id] = plan
        self._store.save_plan(plan)

    def can_submit(self, plan: JobPlan) -> bool:
        return all(job in self.jobs and self.jobs[job].ended for job in plan.input_jobs)

    def submit(self, plan: JobPlan, now: float) -> None:
        job = self.jobs[plan.id] = JobState(plan, now)
        self._store.save_job(plan.id, now, ended=False)
        if failed := [number for number in plan.input_jobs if not self.jobs[number].succeeded]:
            self._record(events.JobSubmitted(plan.id, maps=0, reduces=0))
            cause = f"Job {plan.id} reads the output of job {failed[0]}, which failed."
            self._end(job, events.JobFailed(plan.id, cause))
            return
        maps, reduces = (
            sum(len(self._works(stage)) for stage in plan.stages if stage.kind == kind)
            for kind in ("map", "reduce")
        )
        self._record(events.JobSubmitted(plan.id, maps, reduces))
        self._advance(job)

    def send(self, unit: WorkUnit, node: str, address: str | None, now: float) -> Replica:
        serves = unit.stage == "map" and self._settings.transfers != "server"
        holder = Peer(node, address) if address and serves else None
        replica = unit.send(node, now + self._settings.deadline, holder, now)
        self.replicas[replica.name] = replica
        self._changed(replica)
        return replica

    def describe(
        self, replica: Replica, holders: Callable[[WorkUnit, File], tuple[Peer, ...]]
    ) -> Task:
        """The task as it is sent. Holders are listed now, to include the latest valid copies."""
        unit, job = replica.unit, self.jobs[replica.unit.job]
        stage = unit.planned
        inputs = [Input(unit.work.input)] if unit.work.input else []
        on_server = self._settings.transfers != "peers-only"
        inputs += [
            Input(file, holders(source, file), on_server) for source, file in self._sources(unit)
        ]
        return Task(
            *(replica.name, unit.name, unit.job, unit.stage, stage.program, tuple(inputs)),
            *(stage.output_count, job.plan.memory, replica.deadline, unit.work.load),
            uploads=self.is_uploaded(unit),
        )

    def is_uploaded(self, unit: WorkUnit) -> bool:
        is_shuffled = unit.planned.id in self.plans[unit.job].shuffled_stages
        return not (is_shuffled and self._settings.transfers == "peers-only")

    def has_holders(self, unit: WorkUnit) -> bool:
        return all(source.holders() for source, _ in self._sources(unit))

    def lose(self, unit: WorkUnit, missing: Iterable[Input]) -> list[WorkUnit]:
        """Forget the holders that failed a reduce. Gives a repeat of each map with none left."""
        repeats = []
        failed = {each.file.name: each.holders for each in missing}
        for source, file in self._sources(unit):
            for copy in source.holders() if file.name in failed else ():
                if copy.holder in failed[file.name]:
                    copy.holder = None
                    self._store.save_replica(copy)
            under_way = not all(each.decided for each in source.repeats)
            if not (source.holders() or unit.decided or under_way):
                repeats += self._repeat(source)
        return repeats

    def stop_avoiding(self, unit: WorkUnit) -> None:
        unit.avoids = frozenset()
        self.backlog.discard(unit)  # so that the policy hears of it again
        self._file(unit)

    def output_names(self, replica: Replica) -> list[str]:
        return output_names(replica.name, replica.unit.planned.output_count)

    def can_replace(self, units: list[WorkUnit]) -> bool:
        whole = all(
            u.stage == "map" and not (u.replicas or u.decided or any(u.serial[1:])) for u in units
        )
        return bool(units) and whole and self._span(units)[1] == units

    def replace(self, units: list[WorkUnit], works: list[Work]) -> None:
        """Put pieces in the place of some maps, so that the input keeps its order."""
        first, job, (place, _) = units[0], self.jobs[units[0].job], self._span(units)
        for piece, work in enumerate(works, start=1):
            serial = Serial(first.serial.number, piece)
            self._create(
                WorkUnit(serial, first.job, first.planned, first.position, first.rules, work)
            )
        self._newly_pending[-len(works) :] = []  # the policy knows: it made them
        maps = job.stages[first.planned.id]
        maps[place : place + len(units)] = [maps.pop() for _ in works][::-1]
        job.undecided -= len(units)
        for unit in units:
            unit.abandoned = True
            self.backlog.discard(unit)
            self._store.delete_unit(unit)
            self._record(events.MapCut(unit.job, unit.name))

    def renew(self, replica: Replica, now: float) -> None:
        """Start a replica's deadline again: it was waiting for the server, not the other way."""
        replica.state, replica.sent, replica.deadline = (
            State.SENT,
            now,
            now + self._settings.deadline,
        )
        self._file(replica.unit)
        self._store.save_replica(replica)

    def expire(self, replica: Replica) -> None:
        replica.state = State.LATE
        self._changed(replica)

    def accept(self, replica: Replica, report: Report) -> list[Replica]:
        """Gives the replicas that were found valid or invalid as a result."""
        unit, job = replica.unit, self.jobs[replica.unit.job]
        unit.accept(replica, report)
        self._changed(replica)
        if unit.abandoned:
            return []
        was_decided, judged = unit.decided, unit.validate()
        for each in judged:
            self._changed(each)
        if failure := unit.failure():
            self._end(job, events.JobFailed(unit.job, failure))
        elif unit.canonical and not was_decided:
            self._store.save_unit(unit)
            node, digest = replica.node, unit.canonical.digest
            if unit.original:
                self._record(events.MapRecomputed(unit.job, unit.name, node, digest))
            else:
                self._record(events.UnitValidated(unit.job, unit.name, unit.stage, node, digest))
                job.undecided -= 1
            if not job.undecided:
                self._advance(job)
        return judged

    def _sources(self, unit: WorkUnit) -> list[tuple[WorkUnit, File]]:
        """Each unit whose outputs are shuffled to this one's stage, and its file for this one."""
        job = self.jobs[unit.job]
        return [
            (source, outputs[unit.position])
            for stage_id in unit.planned.shuffled_stages
            for source, outputs in zip(job.stages[stage_id], job.accepted(stage_id), strict=True)
            if outputs
        ]

    def _repeat(self, lost: WorkUnit) -> list[WorkUnit]:
        """Gives the new unit, or none if the job has failed instead."""
        if (count := len(lost.repeats) + 1) > lost.rules.max_replicas:
            cause = (
                f"The output of {lost.name} was lost {count} times, because its mappers were "
                "down, cut off or behind NAT. Use `transfers: peers`."
            )
            self._end(self.jobs[lost.job], events.JobFailed(lost.job, cause))
            return []
        serial = lost.serial._replace(repeat=count)
        repeat = WorkUnit(serial, lost.job, lost.planned, lost.position, lost.rules, lost.work)
        repeat.avoids = lost.poor_holders([n for n in self._nodes if n.fits(lost.rules.memory)])
        self._create(repeat)
        return [repeat]

    def _span(self, units: list[WorkUnit]) -> tuple[int, list[WorkUnit]]:
        """Where the first of these maps is in its job, and as many maps from there."""
        maps = self.jobs[units[0].job].stages[units[0].planned.id]
        place = maps.index(units[0])
        return place, maps[place : place + len(units)]

    def _advance(self, job: JobState) -> None:
        """Create the next stage's units: the paper's dynamic creation of reduces."""
        plan = job.plan
        if (stage := job.next_stage) is None:
            self._end(job, events.JobFinished(plan.id, [file.name for file in job.output()]))
            return
        rules = self._rules(plan, stage)
        for position, work in enumerate(self._works(stage)):
            self._create(WorkUnit(Serial(self._next_serial), plan.id, stage, position, rules, work))

    def _works(self, stage: Stage) -> Sequence[Work]:
        if not stage.input_jobs:
            return stage.works
        files = [file for job in stage.input_jobs for file in self.jobs[job].output()]
        return [stage.works[0]._replace(input=file) for file in files] or stage.works[:1]

    def _create(self, unit: WorkUnit) -> None:
        self._add(unit)
        self._store.save_unit(unit)
        if unit.original:
            self._record(events.MapLost(unit.job, unit.name, unit.unsent))
        else:
            self._record(events.UnitCreated(unit.job, unit.name, unit.stage, unit.unsent))

    def _end(self, job: JobState, event: events.JobFinished | events.JobFailed) -> None:
        for unit in job.units():
            unit.abandoned = unit.canonical is None
            self.backlog.discard(unit)
        job.ended = True
        self._newly_ended.append(job)
        self._store.save_job(job.plan.id, job.submitted, ended=True)
        self._record(event)

    def _add(self, unit: WorkUnit) -> None:
        job = self.jobs[unit.job]
        if unit.serial.repeat:
            maps, serial = job.stages[unit.planned.id], unit.serial._replace(repeat=0)
            unit.original = maps[bisect_left(maps, serial, key=lambda each: each.serial)]
            unit.original.repeats += (unit,)
            unit.rules = unit.rules._replace(replicas=1, quorum=1)  # the right hashes are known
        else:
            job.stages.setdefault(unit.planned.id, []).append(unit)
            job.undecided += not unit.decided
        self._next_serial = max(self._next_serial, unit.serial.number + 1)
        self.replicas.update((replica.name, replica) for replica in unit.replicas.values())
        self._file(unit)

    def _file(self, unit: WorkUnit) -> int:
        """Keep a unit among the pending while it has unsent replicas, and give their number."""
        if not (unsent := unit.unsent):
            self.backlog.discard(unit)
        elif self.backlog.put(unit):
            self._newly_pending.append(unit)
        return unsent

    def _changed(self, replica: Replica) -> None:
        unit, state = replica.unit, replica.state
        self._store.save_replica(replica)
        task = state.value, unit.job, unit.stage, unit.name, replica.name, replica.node
        if state is State.RETURNED:
            uploaded = sum([file.size for file in replica.outputs]) if self.is_uploaded(unit) else 0
            self._record(events.TaskReturned(*task, self._file(unit), replica.digest, uploaded))
        else:
            self._record(events.TaskChanged(*task, self._file(unit)))

    def _rules(self, plan: JobPlan, stage: Stage) -> Rules:
        boinc = self._settings
        limits = boinc.max_errors, boinc.max_replicas, self._candidates(plan.memory), plan.memory
        if stage.kind in HOUSEKEEPING:  # they have no output to compare
            return Rules(1, 1, *limits)
        return Rules(getattr(boinc.replicas, stage.kind), boinc.quorum, *limits)

    def _restore(self) -> None:
        for number, submitted, ended in self._store.jobs():
            self.jobs[number] = JobState(self.plans[number], submitted, ended=ended)
        for unit in self._store.units(self.plans, self._rules):
            unit.abandoned = self.jobs[unit.job].ended and unit.canonical is None
            self._add(unit)
