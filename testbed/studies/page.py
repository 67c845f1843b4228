"""A study's page."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from testbed.report.page import MARKERS, Chart, render
from testbed.studies.estimates import Estimate
from testbed.studies.folder import SweepFolder
from testbed.studies.outcomes import Outcome, TextTable, doubts, results_csv

PAGE = "report.html"
_LOGARITHMIC_FROM = 8


class Findings(NamedTuple):
    title: str
    notes: Sequence[str]
    tables: list[TextTable]  # those worth printing
    runs: int
    failed: int


def publish(
    folder: SweepFolder,
    title: str,
    outcomes: Sequence[Outcome],
    notes: Sequence[str],
    tables: Sequence[TextTable],
    charts: Sequence[Chart],
    appendix: Sequence[TextTable] = (),
) -> Findings:
    runs = {run.folder: run for outcome in outcomes for run in outcome.runs}.values()
    findings = Findings(
        title,
        notes,
        [*doubts(outcomes), *tables],
        len(runs),
        sum(not run.succeeded for run in runs),
    )
    page = render(
        Path(__file__).with_name("study.html"),
        **findings._asdict(),
        modes=sorted({"simulated" if each.setting.simulate else "emulated" for each in outcomes}),
        charts=charts,
        appendix=appendix,
    )
    folder.write("results.csv", results_csv(outcomes))
    folder.write(PAGE, page)
    return findings


def plot_means(
    axes: Axes,
    ticks: Sequence[str],
    series: dict[str, list[Estimate | None]],
    joined: bool = True,
    places: Sequence[float] | None = None,
) -> None:
    """A point and its interval at each tick, with the series a little apart.

    `places` has the ticks' rising values. Those that span a wide range get a logarithmic scale.
    """
    at = np.array(places or range(len(ticks)), dtype=float)
    if at[0] > 0 and at[-1] / at[0] >= _LOGARITHMIC_FROM:
        at = np.log(at)
    at = (at - at[0]) / (np.ptp(at) or 1) * (len(at) - 1)
    for position, (label, points) in enumerate(series.items()):
        axes.errorbar(
            at + (position - (len(series) - 1) / 2) * min(0.05, 0.6 / len(series)),
            [point.mean if point else float("nan") for point in points],
            [point.high - point.mean if point else 0 for point in points],
            marker=MARKERS[position % len(MARKERS)],
            linestyle="-" if joined else "none",
            markersize=4,
            linewidth=1,
            capsize=2,
            label=label,
        )
    step = -(-len(ticks) // 12)
    crowded = sum(map(len, ticks[::step])) > 40
    slant = {"rotation": 30, "ha": "right"} if crowded else {}
    axes.set_xticks(at[::step], ticks[::step], **slant)  # type: ignore[arg-type]
    axes.set_xlim(-0.5, len(ticks) - 0.5)
