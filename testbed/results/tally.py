"""Running totals of a run's events. The progress line, the metrics and the summary share them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from testbed.events import STAGES, Event
from testbed.experiment.topology import SERVER
from testbed.results.audit import Audit


@dataclass
class JobTally:
    submitted: float
    maps: int  # as submitted, before any is cut
    units: Counter[str] = field(default_factory=Counter)  # how many each stage has
    validated: Counter[str] = field(default_factory=Counter)
    stage_began: dict[str, float] = field(default_factory=dict)
    stage_ended: dict[str, float] = field(default_factory=dict)
    finished: float | None = None
    outputs: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Computation:
    """One run of a task's program. A task that dies with its node may have several."""

    node: str
    task: str
    stage: str
    began: float
    ended: float | None = None


class Tally:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.time = 0.0
        self.jobs: dict[int, JobTally] = {}
        self.failures: list[str] = []
        self.network: dict[str, str] = {}
        self.strains: dict[str, str] = {}  # by kind, why the machine distorted the run
        self.tasks: Counter[tuple[str, str]] = Counter()  # by stage and state
        self.bytes: Counter[str] = Counter()  # by source: server, peer, local or upload
        self.sent: Counter[str] = Counter()  # payload, by node
        self.received: Counter[str] = Counter()
        self.switches: dict[str, list[float]] = {}  # when a node went off, on, off…
        self.machine: dict[str, float] = {}  # what the verdict on its fidelity rests on
        self.audit = Audit()
        self.fallbacks = self.reissues = self.missed_deadlines = self.failed_downloads = 0
        self.computations: list[Computation] = []
        self._latest: dict[str, Computation] = {}  # by task
        self._computing: defaultdict[str, dict[str, Computation]] = defaultdict(dict)  # by node
        self._first_replicas: dict[str, int] = {}  # by unit: how many of them are yet to be sent
        self._state: dict[str, str] = {}  # by task
        self._unsent: dict[str, int] = {}  # by unit
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        if (time := event["time"]) > self.time:
            self.time = time
        if (name := event["event"]) == "downloaded":  # by far the commonest
            node, source = event["node"], event["source"]
            kind = "server" if source == SERVER else "local" if source == node else "peer"
            self._moved(kind, source, node, event["bytes"])
            return
        self.audit.add(event)
        match name.rpartition("_")[::2]:
            case "", "uploaded":
                self._moved("upload", event["node"], SERVER, event["bytes"])
            case "task", state:
                if before := self._state.get(event["task"]):
                    self.tasks[event["stage"], before] -= 1
                self._state[event["task"]] = state
                self.tasks[event["stage"], state] += 1
                self._count_unsent(event["stage"], event)
                self.missed_deadlines += state == "late"
                if state == "sent":
                    first = self._first_replicas.get(event["unit"], 0)
                    self._first_replicas[event["unit"]] = first - 1
                    self.reissues += first <= 0
            case "download", "failed":
                self.failed_downloads += 1
            case "fell", "back":
                self.fallbacks += 1
            case "node", "killed" | "lost":
                for computation in self._computing.pop(event["node"], {}).values():
                    computation.ended = time
            case "map", "lost":
                self._count_unsent("map", event)
            case "job", "submitted":
                self.jobs[event["job"]] = JobTally(time, event["maps"])
            case "job", "finished":
                job = self.jobs[event["job"]]
                job.finished, job.outputs = time, event["outputs"]
            case ("job", "failed") | ("run", "stopped"):
                self.failures.append(event["cause"])
            case "machine", "measured":
                self.machine = {key: event[key] for key in event if key not in ("time", "event")}
            case "machine", "recovered":
                del self.strains[event["kind"]]
            case "machine", "strained":
                self.strains[event["kind"]] = event["reason"]
            case "network", "built":
                self.network = {key: event[key] for key in ("delay", "congestion_control")}
            case "stack", "off" | "waking" | "on" as state:
                for node in event["nodes"]:
                    switches = self.switches.setdefault(node, [])
                    if len(switches) % 2 != (state == "off"):
                        switches.append(time)
            case "map", "cut":
                self.jobs[event["job"]].units["map"] -= 1
                self._count_unsent("map", event)
            case stage, "created":
                job = self.jobs[event["job"]]
                job.stage_began.setdefault(stage, time)
                job.units[stage] += 1
                self._first_replicas[event["unit"]] = event["unsent"]
                self._count_unsent(stage, event)
            case stage, "started" if stage in STAGES:
                node, task = event["node"], event["task"]
                self.computations.append(computation := Computation(node, task, stage, time))
                self._latest[task] = self._computing[node][task] = computation
            case _, "finished" if event["task"] in self._computing[event["node"]]:
                self._computing[event["node"]].pop(event["task"]).ended = time
            case stage, "validated":
                job = self.jobs[event["job"]]
                job.validated[stage] += 1
                if job.validated[stage] == job.units[stage]:
                    job.stage_ended[stage] = time

    @property
    def began(self) -> float | None:
        """When the first job was submitted, which is when every node could work."""
        return next((job.submitted for job in self.jobs.values()), None)

    @property
    def ended(self) -> float:
        """When the last job was done, or else when the record stops."""
        times = [job.finished for job in self.jobs.values() if job.finished is not None]
        return max(times) if len(times) == len(self.jobs) > 0 and not self.failures else self.time

    def was_used(self, computation: Computation) -> bool:
        task = computation.task
        return self._state.get(task) == "valid" and self._latest[task] is computation

    def _moved(self, kind: str, source: str, target: str, size: int) -> None:
        self.bytes[kind] += size
        if source != target:
            self.sent[source] += size
            self.received[target] += size

    def _count_unsent(self, stage: str, event: Event) -> None:
        self.tasks[stage, "unsent"] += event["unsent"] - self._unsent.get(event["unit"], 0)
        self._unsent[event["unit"]] = event["unsent"]
