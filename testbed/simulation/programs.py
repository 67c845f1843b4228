"""Really runs the programs of the twin's tasks, side by side, and once for a unit's replicas.

A program starts when its task does in virtual time, and is awaited when the task ends there. So
the record does not depend on how many cores there are, or on which program ends first.
"""

import re
from concurrent.futures import Future
from typing import NamedTuple

from testbed.boinc.disk import Disk
from testbed.boinc.messages import Report, Task, output_names
from testbed.mapreduce.counters import split_totals
from testbed.mapreduce.limits import OUT_OF_TIME
from testbed.mapreduce.program import stderr_of
from testbed.workload.pool import ProgramPool

_AFTER_THE_STAGE = re.compile(r"\d+(p\d+)?(r\d+)?$")  # in a unit's name


class Execution(NamedTuple):
    report: Report
    printed: str
    has_hung: bool


class RealPrograms:
    def __init__(self, disk: Disk) -> None:
        self._disk, self._pool = disk, ProgramPool()
        self._executions: dict[tuple[object, ...], Future[Execution]] = {}
        self._compared: dict[str, str] = {}  # by stage, the unit whose every replica really runs
        self._started = 0
        self._hung: dict[int, str] = {}  # why, by job
        self.close = self._pool.close

    def start(self, task: Task) -> None:
        if (key := self._key(task)) not in self._executions and task.job not in self._hung:
            self._started += 1
            own = task._replace(name=f"execution{self._started}")
            self._executions[key] = self._pool.submit(self._run, own)

    def finish(self, task: Task) -> tuple[Report, str]:
        """Gives its report, and all that it printed."""
        # Each further task that hung would add its whole limit.
        if task.job in self._hung:
            return Report(task.name, error=self._hung[task.job]), ""
        self.start(task)
        report, printed, has_hung = self._executions[key := self._key(task)].result()
        if has_hung:
            self._hung[task.job] = f"{printed}\nThat was {task.name}. The twin ran no more."
        if report.error is not None:  # another try may go better
            del self._executions[key]
        names = output_names(task.name, len(report.outputs))
        outputs = [file._replace(name=n) for file, n in zip(report.outputs, names, strict=True)]
        for shared, own in zip(report.outputs, outputs, strict=True):
            self._disk.copy(shared, own)
        return report._replace(task=task.name, outputs=tuple(outputs)), printed

    def _key(self, task: Task) -> tuple[object, ...]:
        """One unit of each stage is computed again, to show a job whose replicas disagree."""
        compared = self._compared.setdefault(_AFTER_THE_STAGE.sub("", task.unit), task.unit)
        inputs = (each.file.md5 for each in task.inputs)
        return task.name if task.unit == compared else task.unit, task.arguments, *inputs

    def _run(self, task: Task) -> Execution:
        if task.job in self._hung:
            return Execution(Report(task.name), "", has_hung=True)  # nobody will read it
        with self._disk.workplace(task) as workplace:
            status = self._pool.run(self._disk.path(task.program), workplace, task.arguments)
            printed = split_totals(stderr_of(workplace))[0]
            report = self._disk.collect(task, workplace, status)
        return Execution(report, printed, status == OUT_OF_TIME)
