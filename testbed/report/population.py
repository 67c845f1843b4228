"""The values that were drawn for the nodes, and how many nodes were online."""

from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from testbed.experiment.topology import Topology
from testbed.report.page import BLUE, Chart, new_figure
from testbed.report.stored import StoredRun, accumulated
from testbed.words import count, number

# Each key's label, and the size of the label's unit.
_AXES = {
    "speed": ("Speed", 1),
    "up": ("Upload rate, Mbit/s", 1e6),
    "down": ("Download rate, Mbit/s", 1e6),
    "delay": ("Delay, ms", 1e-3),
    "memory": ("Memory, GB", 1e9),
    "joins": ("Joins after, hours", 3600),
}
_COLUMNS = 3


def population(topology: Topology) -> Chart:
    draws, drawn = topology.draws(), {key for group in topology.nodes for key in group.drawn}
    values = {key: [getattr(draw, key) for draw in draws] for key in _AXES if key in drawn}
    values = {key: [each for each in found if each is not None] for key, found in values.items()}
    values = {key: found for key, found in values.items() if found}
    hidden, panels = sum(draw.nat for draw in draws), len(values) + ("nat" in drawn)
    rows = max(1, ceil(panels / _COLUMNS))
    figure = new_figure(2.1 * rows)
    places = (figure.add_subplot(rows, _COLUMNS, n + 1) for n in range(panels))
    for (key, found), axes in zip(values.items(), places, strict=False):
        label, unit = _AXES[key]
        _cumulative(axes, [each / unit for each in found], label)
    if "nat" in drawn:
        axes = next(places)
        bars = axes.bar(["reachable", "behind NAT"], [len(draws) - hidden, hidden], 0.5, color=BLUE)
        axes.bar_label(bars, fmt="{:,.0f}")
        axes.set(ylabel="Nodes", yticks=[])
        axes.margins(y=0.15)
    caption = (
        f"What was drawn for the {count(len(draws), 'node')}. Each curve gives the share of nodes "
        "at or below a value, leaving out those with no limit. The values are in nodes.json."
    )
    return Chart("population", "Population", caption, figure, is_wide=True)


def nodes_online(run: StoredRun) -> Chart:
    names = [node.name for node in run.experiment.topology.clients]
    spans = (span for name in names for span in run.history.troubles.get(name, ()))
    outages = np.reshape([(s.began, s.ended) for s in spans if s.kind == "down"], (-1, 2))
    began, ended = np.clip(outages - run.began, 0, run.seconds).T
    offline = np.diff(accumulated(began, ended, ended - began, run.times)) / np.diff(run.times)
    online, figure = len(names) - offline, new_figure(1.8)
    axes = figure.subplots()
    axes.stairs(online, run.times, baseline=None, color=BLUE)
    axes.set(xlim=(0, run.seconds), ylim=(0, 1.05 * len(names)))
    axes.set(xlabel=run.time_label, ylabel="Nodes")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    caption = f"On average, {number(online.mean())} of the {count(len(names), 'node')} were online."
    return Chart("online", "Nodes online", caption, figure)


def _cumulative(axes: Axes, values: list[float], label: str) -> None:
    axes.ecdf(values, color=BLUE)
    if min(values) > 0 and 4 * np.median(values) < max(values):  # a long tail
        axes.set_xscale("log")
        if max(values) < 300 * min(values):
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(xlabel=label, ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
