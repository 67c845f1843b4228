"""Finds the faults whose `when` can never come, given the jobs."""

import re
from collections.abc import Iterator

from testbed.boinc.plans import JobPlan
from testbed.events import STAGE_KINDS, has_unit
from testbed.experiment import Experiment
from testbed.experiment.faults import Fault, When

# The job, the stage, the position, and the marks of a piece and of a repeat
_UNIT = re.compile(r"(?:job(\d+)-)?([a-z].*?)(\d+)(?:p\d+)?(?:r\d+)?")


def faults_that_never_fire(
    experiment: Experiment, plans: list[JobPlan]
) -> Iterator[tuple[Fault, str]]:
    for number, fault in enumerate(experiment.faults):
        if fault.when and (why := _why_never(fault.when, experiment, plans)):
            yield fault, f"fault {number} ({fault.kind}) can never fire, because {why}"


def _why_never(when: When, experiment: Experiment, plans: list[JobPlan]) -> str | None:
    kind = when.event.partition("_")[0]
    if not experiment.has_workload and kind != "node":
        return "the cluster runs no job."
    if kind in STAGE_KINDS and not any(plan.unit_count(kind) for plan in plans):
        return f"no job has a {kind} stage."
    if when.event in ("map_lost", "map_recomputed") and experiment.boinc.transfers != "peers-only":
        return "a map is lost only under `transfers: peers-only`."
    if when.event == "round_began" and all(plan.stages[-1].round == 1 for plan in plans):
        return "no job has `iterations`."
    if when.unit is None:
        return None
    if not has_unit(when.event):
        return f"{when.event} belongs to no unit. Remove `unit`."
    if not (parts := _UNIT.fullmatch(when.unit)):
        return f"'{when.unit}' is not a unit's name. Write one like map3 or job2-reduce0."
    job = int(parts[1] or 0)
    stage = next((plan.stage_by_id.get(parts[2]) for plan in plans if plan.id == job), None)
    if not stage or int(parts[3]) >= len(stage.works):
        return f"there is no unit {when.unit}. Jobs and units are numbered from 0."
    if kind in STAGE_KINDS and kind != stage.kind:
        return f"{when.unit} is not a {kind}."
    return None
