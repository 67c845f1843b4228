"""A quick run of the twin, which tells an emulated run what it will need and how long it lasts.

Real jobs are replaced by modelled ones with the same costs and sizes, so no program is run.
"""

import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from testbed.boinc.jobs import JobPlan, Stage
from testbed.boinc.messages import Burn
from testbed.boinc.workunit import Work
from testbed.experiment import Experiment
from testbed.experiment.model import Cost
from testbed.results.folder import RunFolder
from testbed.results.samples import Series, read_series
from testbed.results.tally import Tally
from testbed.simulation.simulator import simulation
from testbed.staging import Staged
from testbed.staging.costs import cost_of
from testbed.staging.needs import Forecast
from testbed.staging.trial import Trial

_PATIENCE_SECONDS = 20  # of CPU, since some experiments never end
_MOST_WINDOWS = 1000  # in which the busiest moment is looked for; none is under a second


class _TookTooLong(Exception):
    pass


def forecast(experiment: Experiment, staged: Staged, trials: Mapping[int, Trial]) -> Forecast:
    plans, cpu_seconds = [], 0.0
    for plan in staged.plans:
        if job := staged.real.get(plan.id):
            plan = _modelled(plan, cost_of(job.settings)[0], trials[plan.id], experiment.cpu_scale)
            burns = [work.burn for stage in plan.stages.values() for work in stage.works]
            cpu_seconds += experiment.cpu_scale * sum(burn.phases[0][0] for burn in burns if burn)
        plans.append(plan)
    give_up = time.process_time() + _PATIENCE_SECONDS

    def watch(_: Tally) -> None:
        if time.process_time() > give_up:
            raise _TookTooLong

    with simulation(experiment) as twin:
        folder = RunFolder.create(experiment, twin.server_disk / "run")
        try:
            tally = twin.run(replace(staged, plans=plans, real={}), folder, watch)
            seconds = tally.ended - (tally.began or 0)
        except _TookTooLong:
            seconds = None
        series = list(read_series(folder.samples).values())
    cores, traffic = (_peak_rate(series, counter) for counter in ("cpu_seconds", "sent_bytes"))
    # The length of a measured task is a guess, and so is how many of them run at once.
    if seconds is None or staged.real.keys() - staged.paced:
        cores = max(cores, experiment.real_cores)
    return Forecast(seconds, cores, traffic, cpu_seconds)


def _modelled(plan: JobPlan, cost: Cost, trial: Trial, cpu_scale: float) -> JobPlan:
    def burn(stage: str, number: int, size: float, output: float) -> Burn:
        phase = cost.seconds(stage, size) / cpu_scale, 1.0
        return Burn((phase,), round(output), f"{stage}{number}")

    maps = plan.stages["map"]
    splits = [work.input for work in maps.works if work.input]
    total, growth = sum(file.size for file in splits), np.mean(trial.partitions)
    works = [Work(f, burn("map", n, f.size, f.size * growth)) for n, f in enumerate(splits)]
    stages = {"map": replace(maps, works=tuple(works))}
    if reduces := plan.stages.get("reduce"):
        output = total * trial.output / len(reduces.works)
        burns = (burn("reduce", n, total * part, output) for n, part in enumerate(trial.partitions))
        stages["reduce"] = Stage(reduces.program, tuple(Work(None, each) for each in burns), 1)
    return replace(plan, stages=stages, startup=cost.start / cpu_scale)


def _peak_rate(series: list[Series], counter: str) -> float:
    """Of all nodes together."""
    end = max(each.time[-1] for each in series)
    window = max(1, end / _MOST_WINDOWS)
    edges = np.arange(0, end + 2 * window, window)
    totals = [np.interp(edges, each.time, getattr(each, counter)) for each in series]
    return float(np.diff(np.sum(totals, axis=0)).max() / window)
