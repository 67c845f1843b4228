"""Warnings about an experiment that is valid, but may not give what its author expects."""

from collections.abc import Iterator
from pathlib import Path

from testbed.experiment import Experiment
from testbed.experiment.workload import TABLE_1, Trace
from testbed.words import listed
from testbed.workload.costs import cost_of
from testbed.workload.plan import Staged

_STOPPING = "kill", "pause", "partition"


def warnings_about(experiment: Experiment, staged: Staged, simulate: bool) -> Iterator[str]:
    yield from experiment.topology.warnings
    if isinstance(trace := experiment.workload, Trace) and (trace.load or 0) >= 1:
        yield f"at a load of {trace.load:g} the queue will grow for as long as jobs arrive."
    if isinstance(trace, Trace) and trace.trace != TABLE_1:
        from testbed.workload.swim import read_swim  # which loads pandas

        if lines := [f"line {line}" for line in read_swim(Path(trace.trace)).left_out]:
            yield f"{trace.trace}: left out as a title or a total: {listed(lines)}."
    left_over = experiment.power.unstacked([node.name for node in experiment.topology.clients])
    if left_over and experiment.scheduler.name in ("greenmap", "balanced"):
        yield f"these nodes are in no stack: {', '.join(left_over)}."
    for_good = any(not fault.lasts and fault.kind in _STOPPING for fault in experiment.faults)
    if for_good and not simulate and (deadline := experiment.boinc.deadline) >= 600:
        yield f"a stopped node's tasks wait {deadline:g} s to be reissued. Lower `boinc.deadline`."
    if simulate and any(node.client == "stock" for node in experiment.topology.clients):
        yield "the twin runs stock clients as plain ones, without the real program's pauses."
    for job in {job.settings.label: job.settings for job in staged.real.values()}.values():
        if cost_of(job)[1] != "guessed":
            continue
        times = (
            "follow this machine's speed"
            if not simulate and job.timing == "measured"
            else "are guesses"
        )
        yield f"{job.label} has no `cost`, so its times {times}. `testbed check` measures one."
