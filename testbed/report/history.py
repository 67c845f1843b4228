"""A run's events, gathered into what each task did and why it was sent when it was."""

from array import array
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from testbed.events import STAGES, Event
from testbed.experiment import Experiment
from testbed.experiment.topology import SERVER

_REPORTED = ("returned", "failed", "cancelled")


@dataclass(slots=True)
class Span:
    kind: str
    began: float
    ended: float = inf  # the record may stop first


class Cause(NamedTuple):
    """A moment that let something else happen, and the task that brought it about."""

    time: float
    task: "Task | None" = None  # None: a job was submitted
    how: str = "returned"  # or failed, cancelled, late, disputed, lost
    job: int = 0


@dataclass(slots=True, eq=False)
class Task:
    node: str
    unit: str
    stage: str
    job: int
    sent: float
    cause: Cause = field(repr=False)  # the later of: its unit wanted it, its node had room for it
    spans: list[Span] = field(default_factory=list)  # download, compute, upload
    reported: float = inf
    late: float | None = None
    state: str = "sent"
    failed_downloads: int = 0


class History:
    def __init__(self, experiment: Experiment) -> None:
        self.tasks: dict[str, Task] = {}
        self.by_node: defaultdict[str, list[Task]] = defaultdict(list)
        self.faults: dict[int, Span] = {}  # by their number in the experiment
        self.troubles: defaultdict[str, list[Span]] = defaultdict(list)  # by node: faults, `down`
        self.validations: list[float] = []
        self.recomputations: list[float] = []
        # Three numbers a file: when it began, when it ended, and its bytes.
        self.transfers = {kind: array("d") for kind in ("server", "peer", "upload")}
        self.decided: set[str] = set()  # units
        self.endings: dict[int, Cause] = {}  # by job
        self.last_report: Cause | None = None
        buffer = experiment.boinc.buffer
        self._room = Counter({n.name: n.slots + buffer for n in experiment.topology.everyone})
        self._freed: dict[str, Cause] = {}  # by node: what last made room when it was full
        self._opened: dict[int, Cause] = {}  # by job: what began its present stage
        self._wants: defaultdict[str, deque[Cause]] = defaultdict(deque)  # by unit: one a replica
        self._last_to_miss: Task | None = None

    def add(self, event: Event) -> None:
        time, (subject, _, verb) = event["time"], event["event"].rpartition("_")
        match subject, verb:
            case "", "downloaded":
                if (source := event["source"]) != event["node"]:
                    moved = self.transfers["server" if source == SERVER else "peer"]
                    moved.extend((event["began"], time, event["bytes"]))
                self._transferred("download", event)
            case "", "uploaded":
                self.transfers["upload"].extend((event["began"], time, event["bytes"]))
                self._transferred("upload", event)
            case "download", "failed" if task := self._transferred("download", event):
                task.failed_downloads += 1
                self._last_to_miss = task
            case _, "started" if subject in STAGES and (task := self.tasks.get(event["task"])):
                task.spans.append(Span("compute", time))
            case _, "finished" if subject in STAGES and (task := self.tasks.get(event["task"])):
                _close(task.spans, "compute", time)
            case "task", "sent":
                self._sent(event)
            case "task", _ if task := self.tasks.get(event["task"]):
                self._changed(task, verb, event)
            case "job", "submitted":
                self._opened[event["job"]] = Cause(time, job=event["job"])
            case "job", "finished" | "failed":
                self.endings[event["job"]] = self.last_report or self._opened[event["job"]]
            case _, "created":
                self._want(event, self._opened[event["job"]])
            case _, "validated":
                self.decided.add(event["unit"])
                self.validations.append(time)
                self._opened[event["job"]] = self.last_report or self._opened[event["job"]]
            case "map", "lost":
                self._want(event, Cause(time, self._last_to_miss, "lost"))
            case "map", "recomputed":
                self.decided.add(event["unit"])
                self.recomputations.append(time)
            case "fault", "fired":
                self.faults[event["fault"]] = span = Span(event["kind"], time)
                for node in event["nodes"] if span.kind not in ("kill", "churn") else ():
                    self.troubles[node].append(span)
            case "fault", "ended":
                self.faults[event["fault"]].ended = time
            case "node", "killed" | "lost":
                _close(self.troubles[event["node"]], "down", time)
                self.troubles[event["node"]].append(Span("down", time))
                for task in self.by_node.get(event["node"], ()):
                    if task.reported == inf:
                        _close(task.spans, "compute", time)
                        task.spans.append(Span("killed", time, time))  # it must begin again
            case "node", "restarted":
                _close(self.troubles[event["node"]], "down", time)

    @property
    def open_jobs(self) -> set[int]:
        return self._opened.keys() - self.endings.keys()

    def _transferred(self, kind: str, event: Event) -> Task | None:
        """A task's files are one span, with the pauses and failures between them."""
        if event["task"]:
            task = self.tasks.get(event["task"])
        else:  # the stock client does not say which task a file is for
            task = next(reversed(self.by_node.get(event["node"], ())), None)
        if task:
            if not task.spans or task.spans[-1].kind != kind:
                task.spans.append(Span(kind, inf))
            span, time = task.spans[-1], float(event["time"])
            span.began, span.ended = min(span.began, event.get("began", time)), time
        return task

    def _sent(self, event: Event) -> None:
        node, wants = event["node"], self._wants[event["unit"]]
        # A replica that nothing called for is a policy's own idea.
        cause = wants.popleft() if wants else self._opened[event["job"]]
        if (freed := self._freed.get(node)) and freed.time > cause.time:
            cause = freed
        task = Task(node, event["unit"], event["stage"], event["job"], event["time"], cause)
        self.tasks[event["task"]] = task
        self.by_node[node].append(task)
        self._room[node] -= 1

    def _changed(self, task: Task, state: str, event: Event) -> None:
        time, task.state = event["time"], state
        if state == "late":
            task.late = time
        elif state in _REPORTED:
            task.reported, self.last_report = time, Cause(time, task, state)
            self._room[task.node] += 1
            if self._room[task.node] == 1:
                self._freed[task.node] = self.last_report
        self._want(event, Cause(time, task, "disputed" if state == "returned" else state))

    def _want(self, event: Event, cause: Cause) -> None:
        """Each replica that a unit newly wants is put down to `cause`."""
        wants = self._wants[event["unit"]]
        wants.extend([cause] * (event["unsent"] - len(wants)))
        while len(wants) > event["unsent"]:
            wants.pop()


def _close(spans: list[Span], kind: str, time: float) -> None:
    for span in spans:
        if span.kind == kind and span.ended == inf:
            span.ended = time
