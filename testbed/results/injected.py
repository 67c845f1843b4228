"""Faults that were injected during a run become part of its experiment, so it can be repeated."""

from math import inf

from testbed.experiment import Experiment
from testbed.experiment.faults import KINDS
from testbed.results.tally import Tally

_SHORTEST_SECONDS = 0.001


def with_injected(experiment: Experiment, tally: Tally) -> Experiment:
    """Each gets the `at` and the `for` that it turned out to have."""
    faults = list(experiment.faults)
    for event in (each for each in tally.injected if each.fault >= len(experiment.faults)):
        times = {"at": f"{max(0, event.time - (tally.began or event.time)):.3f}s"}
        fault = KINDS[str(event.written["kind"])].model_validate(event.written | times)
        lasted = max(_SHORTEST_SECONDS, tally.fault_ends.get(event.fault, inf) - event.time)
        was_undone = lasted < (fault.lasts or inf)
        faults.append(fault.model_copy(update={"lasts": round(lasted, 3)}) if was_undone else fault)
    return experiment.model_copy(update={"faults": tuple(faults)}) if tally.injected else experiment
