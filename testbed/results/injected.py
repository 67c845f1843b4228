"""Faults that were injected during a run become part of its experiment, so it can be repeated."""

from testbed.experiment import Experiment
from testbed.experiment.faults import KINDS
from testbed.results.tally import Tally

_SHORTEST_SECONDS = 0.001


def with_injected(experiment: Experiment, tally: Tally) -> Experiment:
    """Each gets the `at` and the `for` that it turned out to have."""
    faults = list(experiment.faults)
    for event in (each for each in tally.injected if each.fault >= len(experiment.faults)):
        times = {"at": f"{max(0, event.time - (tally.began or event.time)):.3f}s"}
        if (ended := tally.fault_ends.get(event.fault)) is not None:
            times["for"] = f"{max(_SHORTEST_SECONDS, ended - event.time):.3f}s"
        faults.append(KINDS[str(event.written["kind"])].model_validate(event.written | times))
    return experiment.model_copy(update={"faults": tuple(faults)}) if tally.injected else experiment
