"""The chain of waits that made a run as long as it was, and how to say it.

It is found backwards. The run ended with some task's report. That task could be sent once its unit
wanted it and its node had room, and the later of those was brought about by another task, or by
a job's submission. Any time between that and the sending went to the scheduler.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from math import inf
from typing import NamedTuple

from markupsafe import Markup

from testbed.experiment.topology import SERVER
from testbed.report.history import Cause, History
from testbed.results.tasks import TaskRecord
from testbed.words import count, listed, seconds

_WORTH_NAMING = 0.05  # of a wait
_TROUBLES = {
    "down": "down",
    "pause": "paused",
    "partition": "in a partition",
    "link": "on a changed link",
    "slow": "slowed",
}
_OUTCOMES = {
    "failed": "It failed.",
    "cancelled": "It was given up.",
    "disputed": "The results disagreed, so one more replica was needed.",
    "lost": "A map output could not be had.",
    "unfinished": "Then the run stopped.",
}


class Wait(NamedTuple):
    began: float
    ended: float
    how: str  # a `Cause`'s, or unfinished, scheduler, arrival, idle
    task: TaskRecord | None = None
    job: int = 0

    @property
    def seconds(self) -> float:
        return self.ended - self.began

    def parts(self) -> dict[str, float]:
        """Its seconds, by what they went to."""
        if self.how in ("late", "scheduler", "arrival") or not self.task:
            return {"other" if self.how == "idle" else self.how: self.seconds}
        parts: defaultdict[str, float] = defaultdict(float)
        reached = self.began
        for span in self.task.spans:
            if (ended := min(span.ended, self.ended)) > (began := max(span.began, reached)):
                parts[span.kind] += ended - began
                reached = ended
        return {**parts, "other": max(0, self.seconds - sum(parts.values()))}


def critical_path(history: History, began: float, ended: float) -> list[Wait]:
    """Waits that cover the run with no gap, the last first."""
    cause, waits = _ending(history, began, ended), []
    waits.append(Wait(cause.time, ended, "idle"))
    while task := cause.task:
        waits.append(Wait(task.sent, cause.time, cause.how, task))
        cause = history.cause_of(task)
        waits.append(Wait(cause.time, task.sent, "scheduler", task))
    waits.append(Wait(began, cause.time, "arrival", job=cause.job))
    return [wait for wait in waits if wait.seconds > 0]


def _ending(history: History, began: float, ended: float) -> Cause:
    for (
        task
    ) in history.tasks.by_name.values():  # of those still needed, the one that was out longest
        needless = task.unit in history.decided or task.job in history.endings
        if task.reported == inf and not needless:
            return Cause(ended, task, "unfinished")
    if history.endings and not history.open_jobs:
        return max(history.endings.values(), key=lambda cause: cause.time)
    return history.last_report or Cause(began)


def totals(path: list[Wait]) -> dict[str, float]:
    sums: defaultdict[str, float] = defaultdict(float)
    for wait in path:
        for kind, time in wait.parts().items():
            sums[kind] += time
    return dict(sums)


def awaited(wait: Wait, history: History, many_jobs: bool) -> Markup:
    """What follows "41 s waited for"."""
    if not (task := wait.task):
        if wait.how == "arrival":
            return Markup("job {} to be submitted.").format(wait.job)
        return Markup("work to be sent: no task that was still needed was out.")
    node, unit = _name(task.node), _unit(task, many_jobs)
    if wait.how == "scheduler":
        sentence = Markup("the scheduler to give {} to {}.").format(unit, node)
    elif wait.how == "late":
        sentence = Markup("{} to miss its deadline for {}.").format(node, unit)
    else:
        sentence = Markup("{} to {}.").format(node, _deeds(wait, unit))
    return Markup(" ").join([sentence, *_remarks(wait, task, history)])


def _deeds(wait: Wait, unit: str) -> str:
    parts = {
        kind: time
        for kind, time in wait.parts().items()
        if kind != "other" and time >= _WORTH_NAMING * wait.seconds
    }
    if wait.how == "unfinished" or not parts:
        return f"finish {unit}"
    deeds = f"{listed(list(parts))} {unit}"
    if max(parts.values()) > (1 - _WORTH_NAMING) * wait.seconds:
        return deeds
    return f"{deeds} ({' + '.join(map(seconds, parts.values()))})"


def _remarks(wait: Wait, task: TaskRecord, history: History) -> list[str]:
    remarks: list[str] = []
    for node in dict.fromkeys([task.node, SERVER]):
        lasted: defaultdict[str, float] = defaultdict(float)
        for span in history.troubles.get(node, ()):
            lasted[span.kind] += max(0, min(span.ended, wait.ended) - max(span.began, wait.began))
        for kind, state in _TROUBLES.items():
            if time := min(lasted[kind], wait.seconds):
                remark = Markup("{} was {} for {} of that.")
                remarks.append(remark.format(_name(node), state, seconds(time)))
    other = wait.parts().get("other", 0)
    if not remarks and other >= 2 * _WORTH_NAMING * wait.seconds and wait.how != "unfinished":
        remarks.append(f"Messages or a wait for a slot took {seconds(other)}.")
    if wait.how != "scheduler" and task.failed_downloads:
        remarks.append(f"It had {count(task.failed_downloads, 'failed download')}.")
        before, after = (bisect_right(history.recomputations, t) for t in wait[:2])
        if after > before:
            remarks.append(f"Meanwhile the nodes repeated {count(after - before, 'lost map')}.")
    return remarks + ([_OUTCOMES[wait.how]] if wait.how in _OUTCOMES else [])


def _name(node: str) -> Markup:
    return Markup("<code>{}</code>").format(node)


def _unit(task: TaskRecord, many_jobs: bool) -> str:
    """`job2-map3p1` is "piece 1 of map 3 of job 2"."""
    step, _, rest = task.unit.rpartition(task.stage)[2].rpartition("-")
    position, *marks = re.findall(r"[pr]?\d+", rest)
    words = {"setup": "the set-up", "cleanup": "the clean-up"}.get(
        task.stage, f"{task.stage} {position}"
    )
    if number := re.search(r"\d+", step):
        words = f"{words} of step {number[0]}"
    for mark in marks:
        words = f"piece {mark[1:]} of {words}" if mark[0] == "p" else f"a repeat of {words}"
    return f"{words} of job {task.job}" if many_jobs else words
