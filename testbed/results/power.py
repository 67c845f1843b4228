"""A run's power figures, from its record."""

from collections import defaultdict
from collections.abc import Iterator

from testbed.experiment import Experiment
from testbed.power import accounts
from testbed.power.accounts import Computation, PowerSeries
from testbed.power.meter import CurveSource, PowerFigures, PowerMeter
from testbed.results.tally import Tally
from testbed.words import duration


def run_series(experiment: Experiment, tally: Tally, meter: PowerMeter) -> PowerSeries:
    return accounts.total_series(meter.readings, experiment.power, tally.began or 0)


def run_power(experiment: Experiment, tally: Tally, meter: PowerMeter, noisy: bool) -> PowerFigures:
    model, figures = experiment.power, meter.figures(noisy)
    series = run_series(experiment, tally, meter)
    computations = defaultdict(list)
    for task, span in tally.tasks.computations:
        computations[task.node].append(Computation(task.job, span.began, span.ended))
    by_job, unclaimed = accounts.share_out(meter.readings, model, computations)
    grams, note = None, None
    if model.carbon and (grams := accounts.carbon_grams(series, model.carbon.intensity)) is None:
        covered = model.carbon.intensity.end
        over = duration(max(1, tally.ended - (tally.began or 0) - covered))
        note = f"the run outlasts the carbon file by {over}. Add rows, or start earlier."
    figures["peak_watts"] = float(series.watts.max(initial=0))
    figures["idle_energy_joules"] = accounts.idle_joules(meter.readings, model) + unclaimed
    figures["job_energy_joules"] = [by_job[n] for n in range(max(tally.jobs, default=-1) + 1)]
    figures["carbon_grams"], figures["carbon_note"] = grams, note
    figures["idle_carbon_grams"] = None
    if model.carbon:
        idle = [each._replace(currents=each.idle_currents) for each in meter.readings]
        series = accounts.total_series(idle, model, tally.began or 0)
        figures["idle_carbon_grams"] = accounts.carbon_grams(series, model.carbon.intensity)
    figures["curves"] = list(curve_sources(experiment))
    return figures


def curve_sources(experiment: Experiment) -> Iterator[CurveSource]:
    for group in experiment.topology.nodes:
        if group.count != 0 and group.power and (read := group.power.from_file):
            yield {
                "group": group.name,
                "source": read.source,
                "points": list(map(list, experiment.power.curve_for(group.power).points)),
                "fit_error_watts": read.error_watts,
            }


def curve_in_words(curve: CurveSource) -> str:
    (_, idle), *_, (_, full) = curve["points"]
    text = f"{curve['group']}: {idle:.1f} W idle to {full:.1f} W ({curve['source']}"
    error = curve["fit_error_watts"]
    return text + (")" if error is None else f", with an RMS error of {error:.2f} W)")
