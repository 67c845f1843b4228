"""What each task did, and when. The summary, the metrics and the report all read this."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

import numpy as np

from testbed import events
from testbed.samples import Array, Series

_REPORTED = ("returned", "failed", "cancelled")


@dataclass(slots=True)
class Span:
    kind: str
    began: float
    ended: float = inf  # the record may stop first


@dataclass(slots=True, eq=False)
class TaskRecord:
    node: str
    unit: str
    stage: str
    job: int
    sent: float
    state: str = "sent"
    # Each is a download, compute or upload, or the moment at which its node was killed.
    spans: list[Span] = field(default_factory=list)
    reported: float = inf
    late: float | None = None
    failed_downloads: int = 0

    def used(self, computation: Span) -> bool:
        """Whether a result came of it. A task that dies with its node is computed again."""
        last = next(span for span in reversed(self.spans) if span.kind == "compute")
        return self.state == "valid" and computation is last


class TaskLog:
    def __init__(self) -> None:
        self.by_name: dict[str, TaskRecord] = {}
        self.by_node: defaultdict[str, list[TaskRecord]] = defaultdict(list)
        self.counts: Counter[tuple[str, str]] = Counter()  # by stage and state
        self.computations: list[tuple[TaskRecord, Span]] = []
        self._held: defaultdict[str, dict[TaskRecord, None]] = defaultdict(dict)  # by node
        self._computing: defaultdict[str, dict[str, Span]] = defaultdict(dict)  # by node and task

    def add(self, event: events.Event) -> None:
        match event:
            case events.Downloaded():
                self._transferred("download", event, event.began)
            case events.TaskChanged():
                self._changed(event)
            case events.ComputeStarted():
                task, span = self._task(event), Span("compute", event.time)
                task.spans.append(span)
                self.computations.append((task, span))
                self._computing[event.node][event.task] = span
            case events.ComputeFinished() if event.task in self._computing[event.node]:
                self._computing[event.node].pop(event.task).ended = event.time
            case events.Uploaded():
                self._transferred("upload", event, event.began)
            case events.DownloadFailed() if event.task in self.by_name:
                self._transferred("download", event, event.time)
                self.by_name[event.task].failed_downloads += 1
            case events.NodeKilled() | events.NodeLost():
                for span in self._computing.pop(event.node, {}).values():
                    span.ended = event.time
                for task in self._held[event.node]:
                    task.spans.append(Span("killed", event.time, event.time))

    def wasted_cpu_seconds(self, series: Mapping[str, Series], now: float) -> dict[str, float]:
        """By node, the CPU time of computations that no result came of.

        A node's counter is shared evenly among the tasks that ran on it at each moment.
        """
        by_node: defaultdict[str, list[tuple[TaskRecord, Span]]] = defaultdict(list)
        for task, span in self.computations:
            by_node[task.node].append((task, span))
        totals = {}
        for node, computations in by_node.items():
            wasted = np.array([not task.used(span) for task, span in computations])
            if not wasted.any():
                continue
            spans = np.array([(span.began, min(span.ended, now)) for _, span in computations])
            edges = np.unique(spans)
            used = np.diff(np.interp(edges, series[node].time, series[node].cpu_seconds))
            share = _running(spans[wasted], edges) / np.maximum(1, _running(spans, edges))
            totals[node] = float(used @ share)
        return totals

    def _task(self, event: events.TaskChanged | events.ComputeStarted) -> TaskRecord:
        """A task is known from its first event, which need not be its sending in a live record."""
        if (task := self.by_name.get(event.task)) is None:
            task = TaskRecord(event.node, event.unit, event.stage, event.job, event.time)
            self.by_name[event.task] = task
            self.by_node[task.node].append(task)
            self._held[task.node][task] = None
            self.counts[task.stage, task.state] += 1
        return task

    def _changed(self, event: events.TaskChanged) -> None:
        task = self._task(event)
        self.counts[task.stage, task.state] -= 1
        self.counts[task.stage, event.state] += 1
        task.state = event.state
        if task.state == "late":
            task.late = event.time
        elif task.state in _REPORTED:
            task.reported = event.time
            self._held[task.node].pop(task, None)

    def _transferred(
        self,
        kind: str,
        event: events.Downloaded | events.Uploaded | events.DownloadFailed,
        began: float,
    ) -> None:
        """A task's files are one span, with the pauses and failures between them."""
        if event.task:
            task = self.by_name.get(event.task)
        else:  # the stock client does not say which task a file is for
            task = next(reversed(self.by_node.get(event.node, ())), None)
        if task is None:
            return
        if task.spans and (span := task.spans[-1]).kind == kind:
            span.began, span.ended = min(span.began, began), event.time
        else:
            task.spans.append(Span(kind, began, event.time))


def _running(spans: Array, edges: Array) -> Array:
    """How many of the spans cover the time after each edge but the last."""
    begun, ended = (np.searchsorted(np.sort(times), edges[:-1], "right") for times in spans.T)
    return np.asarray(begun - ended)
