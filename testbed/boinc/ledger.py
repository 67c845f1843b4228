"""The server's books: jobs, units and replicas. Every change is stored and recorded.

The ledger is told facts and times. It never waits, and it does not know who is connected. Its
events are written only once they are committed, so a killed server is never seen to repeat itself.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from sortedcontainers import SortedDict

from testbed.boinc.jobs import Job, JobPlan
from testbed.boinc.messages import File, Input, Peer, Report, Task, output_names
from testbed.boinc.store import Store
from testbed.boinc.workunit import Replica, Rules, Serial, State, Work, WorkUnit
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
        self._write = record
        self._uncommitted: list[tuple[str, dict[str, object]]] = []
        self._pending: SortedDict[Serial, WorkUnit] = SortedDict()
        self._next_serial = 0
        nodes = experiment.topology.clients
        self._candidates = cache(lambda memory: sum(node.fits(memory) for node in nodes))
        self._restore({plan.id: plan for plan in plans})

    def pending(self) -> Iterator[WorkUnit]:
        """Units with unsent replicas, oldest first. They may be sent while this is read."""
        serial = Serial(-1)
        while (index := self._pending.bisect_right(serial)) < len(self._pending):
            serial, unit = self._pending.peekitem(index)
            yield unit

    @property
    def backlog(self) -> int:
        return len(self._pending)

    def commit(self) -> None:
        self._store.commit()
        for event, fields in self._uncommitted:
            self._write(event, **fields)
        self._uncommitted.clear()

    def take_newly_pending(self) -> list[WorkUnit]:
        units, self._newly_pending = self._newly_pending, []
        return units

    def take_newly_ended(self) -> list[Job]:
        jobs, self._newly_ended = self._newly_ended, []
        return jobs

    def undecided(self) -> list[WorkUnit]:
        running = (job for job in self.jobs.values() if not job.ended)
        return [unit for job in running for unit in job.units() if not unit.decided]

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

    def describe(
        self, replica: Replica, holders: Callable[[WorkUnit, File], tuple[Peer, ...]]
    ) -> Task:
        """The task as it is sent. Holders are listed now, to include the latest valid copies."""
        unit, job = replica.unit, self.jobs[replica.unit.job]
        stage = job.plan.stages[unit.stage]
        inputs = [Input(unit.work.input)] if unit.work.input else []
        on_server = self._settings.transfers != "peers-only"
        inputs += [
            Input(file, holders(source, file), on_server) for source, file in self._sources(unit)
        ]
        return Task(
            *(replica.name, unit.name, unit.job, unit.stage, stage.program, tuple(inputs)),
            *(stage.output_count, job.plan.memory, replica.deadline, unit.work.burn),
            uploads=self.is_uploaded(unit),
        )

    def is_uploaded(self, unit: WorkUnit) -> bool:
        feeds_reduces = unit.stage == "map" and "reduce" in self.jobs[unit.job].plan.stages
        return not (feeds_reduces and self._settings.transfers == "peers-only")

    def has_holders(self, unit: WorkUnit) -> bool:
        return all(source.holders() for source, _ in self._sources(unit))

    def lose(self, unit: WorkUnit, missing: Iterable[Input]) -> None:
        """Forget the holders that failed a reduce, and repeat each map that has none left."""
        failed = {each.file.name: each.holders for each in missing}
        for source, file in self._sources(unit):
            for copy in source.holders() if file.name in failed else ():
                if copy.holder in failed[file.name]:
                    copy.holder = None
                    self._store.save_replica(copy)
            if not (source.holders() or unit.decided) and all(
                each.decided for each in source.repeats
            ):
                self._repeat(source)

    def output_names(self, replica: Replica) -> list[str]:
        stage = self.jobs[replica.unit.job].plan.stages[replica.unit.stage]
        return output_names(replica.name, stage.output_count)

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

    def accept(self, replica: Replica, report: Report) -> None:
        unit, job = replica.unit, self.jobs[replica.unit.job]
        unit.accept(replica, report)
        uploaded = sum([file.size for file in replica.outputs]) * self.is_uploaded(unit)
        result = {"digest": replica.digest, "uploaded_bytes": uploaded}
        self._changed(replica, **(result if replica.state is State.RETURNED else {}))
        if unit.abandoned:
            return
        was_decided = unit.decided
        for judged in unit.validate():
            self._changed(judged)
        if failure := unit.failure():
            self._end(job, "job_failed", cause=failure)
        elif unit.canonical and not was_decided:
            self._store.save_unit(unit)
            event = "map_recomputed" if unit.original else f"{unit.stage}_validated"
            where = {"job": unit.job, "unit": unit.name, "node": replica.node}
            self._record(event, **where, digest=unit.canonical.digest)
            job.undecided -= not unit.original
            if not job.undecided:
                self._advance(job)

    def _sources(self, unit: WorkUnit) -> list[tuple[WorkUnit, File]]:
        """For a reduce: each map, and its output for this one."""
        job = self.jobs[unit.job]
        if unit.stage != "reduce" or not job.plan.stages["map"].output_count:
            return []
        files = (outputs[unit.position] for outputs in job.accepted("map"))
        return list(zip(job.stages["map"], files, strict=True))

    def _repeat(self, lost: WorkUnit) -> None:
        if (count := len(lost.repeats) + 1) > lost.rules.max_replicas:
            cause = f"The output of {lost.name} was lost {count} times. Use `transfers: peers`."
            self._end(self.jobs[lost.job], "job_failed", cause=cause)
            return
        serial = lost.serial._replace(repeat=count)
        self._create(
            WorkUnit(serial, lost.job, "map", lost.position, lost.rules, lost.work), "lost"
        )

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
                WorkUnit(Serial(self._next_serial), job.plan.id, stage, position, rules, work)
            )

    def _create(self, unit: WorkUnit, why: str = "created") -> None:
        self._add(unit)
        self._store.save_unit(unit)
        self._record(f"{unit.stage}_{why}", job=unit.job, unit=unit.name, unsent=unit.unsent)

    def _end(self, job: Job, event: str, **fields: object) -> None:
        for unit in job.units():
            unit.abandoned = unit.canonical is None
            self._pending.pop(unit.serial, None)
        job.ended = True
        self._newly_ended.append(job)
        self._store.save_job(job.plan.id, job.submitted, ended=True)
        self._record(event, job=job.plan.id, **fields)

    def _add(self, unit: WorkUnit) -> None:
        job = self.jobs[unit.job]
        if unit.serial.repeat:
            maps, serial = job.stages["map"], unit.serial._replace(repeat=0)
            unit.original = maps[bisect_left(maps, serial, key=lambda each: each.serial)]
            unit.original.repeats += (unit,)
            unit.rules = unit.rules._replace(replicas=1, quorum=1)  # the right hashes are known
        else:
            job.stages.setdefault(unit.stage, []).append(unit)
            job.undecided += not unit.decided
        self._next_serial = max(self._next_serial, unit.serial.number + 1)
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

    def _changed(self, replica: Replica, **more: object) -> None:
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
            **more,
        )

    def _record(self, event: str, **fields: object) -> None:
        self._uncommitted.append((event, fields))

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
