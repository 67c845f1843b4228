"""The BOINC-MR server: joins clients' requests, the clock, the ledger and the policy.

A request that may wait is held until there is something to say, so clients need not poll and a
policy can launch tasks on many nodes at one moment. A reply carries every task that the node was
given and does not list as held, so a lost reply is mended by the next.
"""

import asyncio
from collections.abc import Iterator, Sequence

from testbed.boinc.jobs import JobPlan
from testbed.boinc.ledger import Ledger
from testbed.boinc.messages import Report, WorkReply, WorkRequest
from testbed.boinc.roster import Volunteer, WaitingRoom
from testbed.boinc.store import Store
from testbed.boinc.workunit import OUTSTANDING, Replica, State, WorkUnit
from testbed.boinc.world import ServerWorld
from testbed.experiment import Experiment
from testbed.scheduling import make_policy
from testbed.scheduling.policy import Assign


class Server:
    def __init__(
        self, experiment: Experiment, plans: Sequence[JobPlan], store: Store, world: ServerWorld
    ) -> None:
        self._experiment = experiment
        self._plans = plans
        self._store = store
        self._world = world
        self._ledger = Ledger(experiment, plans, store, world.record)
        self._policy = make_policy(experiment)
        self._volunteers: dict[str, Volunteer] = {}
        self._waiting = WaitingRoom()
        self._listeners: dict[int, dict[str, Volunteer]] = {}  # who has worked on each job
        self._deadlines: dict[str, asyncio.TimerHandle] = {}
        self._unfinished = len(plans) - sum(job.ended for job in self._ledger.jobs.values())
        self._everyone_joined = asyncio.Event()
        self._all_ended = asyncio.Event()
        self._restored: dict[str, dict[str, Replica]] = {}
        for replica in self._ledger.replicas.values():
            if replica.state in OUTSTANDING:
                self._restored.setdefault(replica.node, {})[replica.name] = replica
            if replica.state is State.SENT:
                self._watch_deadline(replica)

    async def run(self) -> None:
        """Submit the jobs once every node can work, and return when they have all ended."""
        if not self._ledger.jobs:
            await self._everyone_joined.wait()
        start = min((job.submitted for job in self._ledger.jobs.values()), default=self._now())
        timeout = self._experiment.timeout
        try:
            async with asyncio.timeout(timeout and start + timeout - self._now()):
                for plan in self._plans:
                    if plan.id not in self._ledger.jobs:
                        if (early := start + plan.at - self._now()) > 0:
                            await asyncio.sleep(early)
                        self._ledger.submit(plan, self._now())
                        self._schedule()
                if self._unfinished:
                    await self._all_ended.wait()
        except TimeoutError:
            self.give_up(f"The timeout of {timeout:g} s passed.")

    def give_up(self, reason: str) -> None:
        """End the run, naming what its jobs wait for."""
        waiting = self._ledger.undecided()
        lines = [f"  {unit.name} {_awaited(unit)}" for unit in waiting[:10]]
        if len(waiting) > len(lines):
            lines.append(f"  and {len(waiting) - len(lines)} more units")
        self._world.record("run_stopped", cause="\n".join([reason, *lines]))

    async def handle(self, request: WorkRequest) -> WorkReply:
        node = self._volunteers.get(request.host.name) or self._join(request)
        node.host = request.host
        if replaced := node.open_request:
            node.open_request = None
            if not replaced[1].done():
                replaced[1].set_result(WorkReply())
        for report in request.reports:
            self._accept(node, report)
        self._listen(node, request.jobs)
        undelivered = len(node.tasks.keys() - request.holding)
        node.room = max(0, request.wanted - undelivered)
        reply = asyncio.Future[WorkReply]()
        node.open_request = request, reply
        self._waiting.update(node)
        urgent = request.reports or undelivered or self._ended(request.jobs)
        self._schedule(*([node] if urgent or not request.may_wait else []))
        try:
            return await reply
        finally:
            if node.open_request and node.open_request[1] is reply:  # the client hung up
                node.open_request = None
                self._waiting.update(node)

    def expects(self, node: str, file_name: str) -> bool:
        """Whether this node may upload a file of this name."""
        replica = self._ledger.replicas.get(file_name.rpartition("_")[0])
        if replica is None or replica.node != node or replica.state not in OUTSTANDING:
            return False
        return file_name in self._ledger.output_names(replica)

    def pending(self) -> Iterator[WorkUnit]:
        return self._ledger.pending()

    def waiting(self) -> Iterator[Volunteer]:
        return iter(self._waiting)

    def _join(self, request: WorkRequest) -> Volunteer:
        name = request.host.name
        node = Volunteer(request.host, self._ledger.jobs, self._experiment.random("rank", name))
        node.tasks = self._restored.pop(name, {})
        self._volunteers[name] = node
        self._world.record("node_joined", node=name)
        if len(self._volunteers) == len(self._experiment.topology.clients):
            self._everyone_joined.set()
        return node

    def _accept(self, node: Volunteer, report: Report) -> None:
        # A repeated report, or one for another node's task, changes nothing.
        if (replica := node.tasks.pop(report.task, None)) is None:
            return
        if timer := self._deadlines.pop(replica.name, None):
            timer.cancel()
        if report.error is None and not report.aborted and not self._uploaded(replica, report):
            report = Report(report.task, error="The reported outputs are not those uploaded.")
        self._ledger.accept(replica, report)

    def _uploaded(self, replica: Replica, report: Report) -> bool:
        complete = [file.name for file in report.outputs] == self._ledger.output_names(replica)
        return complete and all(map(self._world.holds, report.outputs))

    def _schedule(self, *owed_a_reply: Volunteer) -> None:
        """Let the policy act, commit, and only then tell anyone."""
        to_answer = dict.fromkeys(owed_a_reply)
        for action in self._policy.decide(self):
            to_answer[self._assign(action)] = None
        self._store.commit()
        while self._ledger.newly_ended:
            job = self._ledger.newly_ended.pop()
            to_answer.update(dict.fromkeys(self._listeners.pop(job.plan.id, {}).values()))
            self._unfinished -= 1
            if not self._unfinished:
                self._all_ended.set()
        for node in to_answer:
            self._answer(node)

    def _assign(self, action: Assign) -> Volunteer:
        unit, node = action
        assert isinstance(unit, WorkUnit) and isinstance(node, Volunteer)
        if not (unit.unsent and node.can_take(unit)):
            raise ValueError(f"the policy gave {unit.name} to {node.name}, which cannot take it")
        replica = self._ledger.send(unit, node.name, node.host.address, self._now())
        node.tasks[replica.name] = replica
        node.room -= 1
        self._waiting.update(node)
        self._watch_deadline(replica)
        return node

    def _answer(self, node: Volunteer) -> None:
        if node.open_request is None:
            return
        (request, reply), node.open_request = node.open_request, None
        self._waiting.update(node)
        if reply.done():  # cancelled: the client hung up this very moment
            return
        held, uses_peers = set(request.holding), node.host.address is not None
        tasks = [
            self._ledger.describe(replica, uses_peers)
            for replica in node.tasks.values()
            if replica.name not in held
        ]
        needless = [replica.name for replica in node.tasks.values() if replica.unit.decided]
        acknowledged = [report.task for report in request.reports]
        ended = self._ended(request.jobs)
        reply.set_result(WorkReply(tuple(tasks), tuple(acknowledged), tuple(needless), ended))

    def _listen(self, node: Volunteer, jobs: Sequence[int]) -> None:
        for number in jobs:
            if (job := self._ledger.jobs.get(number)) and not job.ended:
                self._listeners.setdefault(number, {})[node.name] = node

    def _ended(self, jobs: Sequence[int]) -> tuple[int, ...]:
        return tuple(number for number in jobs if (j := self._ledger.jobs.get(number)) and j.ended)

    def _watch_deadline(self, replica: Replica) -> None:
        def expire() -> None:
            del self._deadlines[replica.name]
            self._ledger.expire(replica)
            self._schedule()

        delay = replica.deadline - self._now()
        self._deadlines[replica.name] = asyncio.get_running_loop().call_later(delay, expire)

    def _now(self) -> float:
        return self._world.now()


def _awaited(unit: WorkUnit) -> str:
    waits = [
        f"{replica.node}{' (past its deadline)' * (replica.state is State.LATE)}"
        for replica in unit.having(*OUTSTANDING)
    ]
    if unit.unsent:
        waits.append(f"{unit.unsent} free node(s) that had no replica of it")
    return f"waits for {' and '.join(waits)}"
