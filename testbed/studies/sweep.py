"""A sweep from start to page."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from testbed.report.page import Chart, new_figure, style
from testbed.studies import estimates
from testbed.studies.execution import Watcher, execute_runs, executor_for
from testbed.studies.folder import SweepFolder
from testbed.studies.outcomes import Outcome, TextTable, means_csv, shown
from testbed.studies.page import Findings, plot_means, publish
from testbed.studies.plan import Sweep, describe
from testbed.words import count

# The figures on the page: a title, and what to multiply by for its unit.
_PLOTTED = {
    "turnaround_seconds": ("Turnaround, s", 1),
    "mean_response_seconds": ("Mean response, s", 1),
    "server_upload_bytes": ("Server upload, MB", 1e-6),
    "peer_bytes": ("Between peers, MB", 1e-6),
    "core_seconds": ("CPU, core-s", 1),
    "wasted_core_seconds": ("Wasted CPU, core-s", 1),
    "lies_accepted": ("Lies accepted", 1),
    "power.stack_loss_watts": ("Modelled stack loss, W", 1),
    "power.total_energy_joules": ("Modelled energy, kJ", 1e-3),
    "power.peak_watts": ("Modelled peak, W", 1),
    "power.carbon_grams": ("Modelled CO₂, g", 1),
}
_MAX_SERIES = 8  # one for each colour

Compared = Sequence[tuple[Outcome, Outcome]]


def run_sweep(sweep: Sweep, out: Path, ray_address: str | None, watcher: Watcher) -> Findings:
    first = sweep.settings[0]
    folder = SweepFolder(out, "sweep --simulate" if first.simulate else "sweep")
    with ExitStack() as stack:
        execute = executor_for(sweep.settings, ray_address, stack)
        stack.enter_context(folder.claimed())
        folder.admit(sweep.settings, sweep.experiment)
        execute_runs(sweep.settings, folder, execute, watcher)
        outcomes = {describe(each.labels): Outcome(each, folder) for each in sweep.settings}
        compared = [
            (each, outcomes[describe(sweep.baseline(each.setting.labels))])
            for each in outcomes.values()
        ]
        folder.write("means.csv", means_csv(compared))
        figures = _worth_showing(list(outcomes.values()))
        return publish(
            folder,
            f"Sweep of {first.experiment.name}",
            list(outcomes.values()),
            list(_notes(list(outcomes.values()))),
            list(_tables(sweep, compared, figures)),
            [_chart(sweep, compared, figure) for figure in figures],
        )


def _notes(outcomes: Sequence[Outcome]) -> Iterator[str]:
    seeds = [run.seed for run in outcomes[0].runs]
    if len(seeds) > 1:
        yield f"Every setting ran with the seeds {seeds[0]} to {seeds[-1]}."
    else:
        yield "Every setting ran once, so there are no intervals. Add --repeat."
    costs = (cost for each in outcomes for summary in each.summaries for cost in summary["costs"])
    if any(cost["source"] == "guessed" for cost in costs):
        yield "The job's times are guesses: run `testbed check` for its `cost`."
    powers = (summary["power"] for each in outcomes for summary in each.summaries)
    if short := sum(bool(power.get("carbon_note")) for power in powers):
        yield f"The means of CO₂ leave out {count(short, 'run')} that outlasted the carbon file."


def _worth_showing(outcomes: Sequence[Outcome]) -> list[str]:
    """Not those that are always nothing, nor one job's response, which is its turnaround."""
    figures = [
        name
        for name, (_, factor) in _PLOTTED.items()
        if any(value * factor >= 0.005 for each in outcomes for value in each[name].values())
    ]
    summaries = (summary for each in outcomes for summary in each.summaries)
    jobs = (sum(size["jobs"] for size in summary["response_by_size"]) for summary in summaries)
    several = max(jobs, default=0) > 1
    return [name for name in figures if several or name != "mean_response_seconds"]


def _tables(sweep: Sweep, compared: Compared, figures: Sequence[str]) -> Iterator[TextTable]:
    def cells(outcome: Outcome, baseline: Outcome | None = None) -> Iterator[str]:
        for name in figures:
            sample = outcome[name]
            found = (
                estimates.difference(sample, baseline[name]) if baseline else estimates.mean(sample)
            )
            yield shown(found and found.scaled(_PLOTTED[name][1]), signed=bool(baseline))

    titles = [_PLOTTED[name][0] for name in figures]
    yield TextTable(
        "Means, with 95% intervals",
        [*sweep.axes, "Runs", *titles],
        [[*each.setting.labels.values(), each.used, *cells(each)] for each, _ in compared],
    )
    rows = []
    for each, baseline in compared:
        if each is not baseline:
            pairs = {run.seed for run in each.succeeded} & {run.seed for run in baseline.succeeded}
            used = f"{len(pairs)} of {len(each.runs)}"
            rows.append([*each.setting.labels.values(), used, *cells(each, baseline)])
    if rows:
        key, values = list(sweep.axes.items())[-1]
        title = f"Differences from {key}={values[0]}, seed by seed"
        yield TextTable(title, [*sweep.axes, "Pairs", *titles], rows)


@style()
def _chart(sweep: Sweep, compared: Compared, name: str) -> Chart:
    """The first key runs along the axis, and the others make the series."""
    (key, ticks), (title, factor) = next(iter(sweep.axes.items()), ("", [""])), _PLOTTED[name]
    series: dict[str, list[estimates.Estimate | None]] = {}
    for outcome, _ in compared:
        others = {k: v for k, v in outcome.setting.labels.items() if k != key}
        found = estimates.mean(outcome[name])
        series.setdefault(describe(others), []).append(found and found.scaled(factor))
    caption = "Means of the runs that succeeded, with 95% intervals."
    if len(series) > _MAX_SERIES:
        caption += f" These are the first {_MAX_SERIES} of {len(series)} series."
    figure = new_figure(2.8)
    axes = figure.subplots()
    quantities = all(tick[:1].isdigit() for tick in ticks)
    drawn = dict(list(series.items())[:_MAX_SERIES])
    plot_means(axes, [tick[:30] for tick in ticks], drawn, joined=quantities)
    axes.set(xlabel=key, ylabel=title)
    if len(series) > 1:
        figure.legend(loc="outside right upper")
    return Chart(name, title.rpartition(",")[0], caption, figure)
