"""The tasks of a modelled job: how long each lasts, how busy it is and what it writes."""

from collections.abc import Iterator
from random import Random

from testbed.boinc.messages import Burn, File
from testbed.boinc.workunit import Work
from testbed.experiment.task_times import TaskTimes
from testbed.staging.arrivals import Arrival


def model_stages(
    arrival: Arrival, task_times: TaskTimes, inputs: list[File | None], random: Random
) -> Iterator[tuple[str, tuple[Work, ...], int]]:
    """Each stage's name, its units' work, and how many files a unit writes."""
    model, maps, reduces = task_times.model, arrival.maps, arrival.reduces
    # For each stage: units, files from each, and bytes from all.
    layout = {
        "setup": (1, 0, 0),
        "map": (maps, reduces, model.map_output) if reduces else (maps, 1, model.output),
        "reduce": (reduces, 1, model.output),
        "cleanup": (1, 0, 0),
    }
    for stage, phases in task_times.phases.items():
        units, files, volume = layout[stage]
        size = volume // (units * files) if units and volume else 0
        works = []
        for position in range(units):
            length = 1 + random.uniform(-model.spread, model.spread)
            burn = Burn(
                tuple((seconds * length, busy) for seconds, busy in phases),
                size,
                f"{stage}{position}",
            )
            works.append(Work(inputs[position] if stage == "map" else None, burn))
        if works:
            yield stage, tuple(works), files if size else 0
