"""Judges a run's history afterwards, trusting only what the events say happened."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from testbed.events import Event
from testbed.experiment import Experiment
from testbed.scheduling.policy import HOUSEKEEPING


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str


def verdict(name: str, breaches: list[str], otherwise: str) -> Check:
    more = f", and {len(breaches) - 1:,} more" if breaches[1:] else ""
    return Check(name, not breaches, f"{breaches[0]}{more}" if breaches else otherwise)


class Audit:
    def __init__(self) -> None:
        self.fired: dict[int, Event] = {}  # by the fault's number
        self._votes: defaultdict[str, list[tuple[str, str, str]]] = defaultdict(list)  # by unit
        self._accepted: list[tuple[str, str, int, list[str]]] = []  # unit, stage, voters, tasks
        self._created: Counter[str] = Counter()
        self._open: defaultdict[int, set[str]] = defaultdict(set)  # by job: units not yet valid
        self._open_maps: Counter[int] = Counter()
        self._uploaded: Counter[str] = Counter()
        self._claimed: dict[str, int] = {}
        self._lies: dict[str, str] = {}  # by task, who told it
        self._early: list[str] = []
        self._unaccepted: list[str] = []

    def add(self, event: Event) -> None:
        job, unit = event.get("job", -1), event.get("unit", "")
        match event["event"].rpartition("_")[::2]:
            case "", "uploaded":
                self._uploaded[event["task"]] += event["bytes"]
            case "task", "returned":
                self._votes[unit].append((event["digest"], event["node"], event["task"]))
                self._claimed[event["task"]] = event["uploaded_bytes"]
            case "result", "corrupted":
                self._lies[event["task"]] = event["digest"]
            case "fault", "fired":
                self.fired[event["fault"]] = event
            case "reduce", "started" if self._open_maps[job]:
                self._early.append(f"{event['task']} began before its job's maps were valid")
            case "job", "finished":
                self._unaccepted += [
                    f"{name} was never accepted" for name in sorted(self._open[job])
                ]
            case stage, "created":
                self._created[unit] += 1
                self._open[job].add(unit)
                self._open_maps[job] += stage == "map"
            case stage, "validated" | "cut" as ending:
                self._open_maps[job] -= stage == "map" and unit in self._open[job]
                self._open[job].discard(unit)
                if ending == "validated":
                    votes = [vote for vote in self._votes[unit] if vote[0] == event["digest"]]
                    tasks = [task for digest, _, task in votes if self._lies.get(task) == digest]
                    self._accepted.append((unit, stage, len({node for _, node, _ in votes}), tasks))

    def checks(self, experiment: Experiment) -> Iterator[Check]:
        quorum, count = experiment.boinc.quorum, len(self._accepted)
        short = [
            f"{unit} was accepted from {voters} node(s)"
            for unit, stage, voters, _ in self._accepted
            if voters < (1 if stage in HOUSEKEEPING else quorum)
        ]
        yield verdict(
            "accepted_by_quorum", short, f"{count:,} units had a quorum of distinct nodes"
        )
        yield verdict("reduces_waited_for_maps", self._early, "no reduce began early")
        accepted = Counter(unit for unit, *_ in self._accepted)
        repeats = [
            f"{unit} was {verb} {times} times"
            for verb, counts in (("created", self._created), ("accepted", accepted))
            for unit, times in counts.items()
            if times > 1
        ]
        yield verdict("accepted_once", repeats + self._unaccepted, "each unit was accepted once")
        unsent = [
            f"{task} reported {size:,} bytes and uploaded {self._uploaded[task]:,}"
            for task, size in self._claimed.items()
            if self._uploaded[task] < size
        ]
        yield verdict("uploads_add_up", unsent, "every reported byte was uploaded")
        if not experiment.faults:
            return
        lies = [
            f"liars reached the quorum of {quorum} on {unit}, and their wrong result was accepted"
            for unit, _, _, tasks in self._accepted
            if tasks
        ]
        yield verdict("no_lie_accepted", lies, f"none of {len(self._lies):,} lies was accepted")
        silent = [
            f"fault {number} ({fault.kind}) never fired. Mark it `optional` if it need not"
            for number, fault in enumerate(experiment.faults)
            if number not in self.fired and not fault.optional
        ]
        yield verdict("faults_fired", silent, f"{len(self.fired)} fault(s) fired")
