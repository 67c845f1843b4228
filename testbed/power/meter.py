"""Power figures, from a run's CPU counters or from measured currents."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

import numpy as np

from testbed.experiment import Experiment
from testbed.experiment.power import Power
from testbed.power import equations
from testbed.samples import SAMPLE_SECONDS, Array, Series

BEST_CONVENTIONAL_EFFICIENCY = 0.95  # the paper's best converter on the market

# For some nodes: a row of currents each, and how long each column lasts.
Currents = Callable[[Sequence[str]], tuple[Array, Array]]


class PowerFigures(TypedDict):
    """The summary's `power`. docs/power.md says what each means."""

    server_watts: float
    stack_loss_watts: float
    conventional_loss_watts: float
    conventional_loss_95_watts: float
    energy_joules: float
    total_energy_joules: float
    stacks: int
    mean_stacks_on: float
    unstacked_nodes: list[str]
    unstacked_energy_joules: float
    window_seconds: float
    noise_floor_watts: float | None


def power_figures(
    model: Power, nodes: Sequence[str], currents_of: Currents, window: float, noise: float | None
) -> PowerFigures:
    """Time means over all stacks together."""
    stacks, unstacked = model.stacks(nodes), model.unstacked(nodes)
    joules, span, stacks_on = np.zeros(3), 0.0, 0.0
    for stack in stacks:
        currents, seconds = currents_of(stack)
        figures = equations.server_power, equations.stack_loss, equations.conventional_loss
        joules += [figure(currents, model) @ seconds for figure in figures]
        span = float(seconds.sum())
        stacks_on += float(seconds[currents.any(axis=0)].sum())
    servers, stack_loss, conventional_loss = map(float, joules / (span or 1))
    alone = (currents_of([node]) for node in unstacked)
    stacked_joules = float(joules[0] + joules[1])
    unstacked_joules = float(sum(equations.server_power(c, model) @ s for c, s in alone))
    return {
        "server_watts": servers,
        "stack_loss_watts": stack_loss,
        "conventional_loss_watts": conventional_loss,
        "conventional_loss_95_watts": servers * (1 - BEST_CONVENTIONAL_EFFICIENCY),
        "energy_joules": stacked_joules,
        "total_energy_joules": stacked_joules + unstacked_joules,
        "stacks": len(stacks),
        "mean_stacks_on": float(stacks_on / (span or 1)),
        "unstacked_nodes": list(unstacked),
        "unstacked_energy_joules": unstacked_joules,
        "window_seconds": window,
        "noise_floor_watts": noise,
    }


class PowerMeter:
    """Reads a run from `start` to `end`. `off` has the spans in which a node drew nothing."""

    def __init__(
        self,
        experiment: Experiment,
        series: Mapping[str, Series],
        start: float,
        end: float,
        off: Mapping[str, list[float]] | None = None,
    ) -> None:
        self._experiment, self._model = experiment, experiment.power
        self._nodes = {node.name: node for node in experiment.topology.clients}
        self._series, self._start, self._end, self._off = series, start, end, off or {}

    def figures(self, noisy: bool = False) -> PowerFigures:
        noise = sum(map(self._noise, self._experiment.stacks)) if noisy else 0.0
        return power_figures(
            self._model, list(self._nodes), self.currents, self._model.window, noise
        )

    def currents(self, names: Sequence[str]) -> tuple[Array, Array]:
        if self._end <= self._start:
            return np.zeros((len(names), 0)), np.zeros(0)
        edges = self.edges(names)
        return self._currents(names, edges), np.diff(edges)

    def edges(self, names: Sequence[str]) -> Array:
        """The edges of equal windows, less those between which nothing changed its pace."""
        times = [self._series[name].time for name in names] + [self._off.get(n, []) for n in names]
        span = self._end - self._start
        count = max(1, round(span / self._model.window))
        positions = np.clip((np.concatenate(times) - self._start) / span * count, 0, count)
        kept = np.unique(np.concatenate([[0, count], np.floor(positions), np.ceil(positions)]))
        return np.asarray(self._start + kept / count * span)

    def _currents(self, names: Sequence[str], edges: Array) -> Array:
        def mean_rate(times: Array, totals: Array) -> Array:
            return np.asarray(np.diff(np.interp(edges, times, totals)) / np.diff(edges))

        rows = []
        for name in names:
            busy = mean_rate(self._series[name].time, self._series[name].cpu_seconds)
            amperes = equations.current(
                busy / self._experiment.capacity(self._nodes[name]),
                self._model,
                self._experiment.curve_of(name),
            )
            if switches := self._off.get(name):  # off, on, off…
                times = np.array([*switches, max(edges[-1], switches[-1])])
                seconds_off = np.cumsum([0, *np.diff(times) * (np.arange(len(switches)) % 2 == 0)])
                amperes *= np.round(1 - mean_rate(times, seconds_off), 9)
            rows.append(amperes)
        return np.array(rows)

    def _noise(self, names: Sequence[str]) -> float:
        """The loss that the counters' unevenness alone shows while the stack is busy.

        Shifting the windows by one sample changes a steady load's reading only by noise. The
        median leaves out the windows in which the load really changed.
        """
        if self._end <= self._start:
            return 0.0
        edges = self.edges(names)
        first, second = self._currents(names, edges), self._currents(names, edges - SAMPLE_SECONDS)
        busy = (first > equations.current(0, self._model)).any(axis=0)
        losses = equations.stack_loss((first - second)[:, busy] / np.sqrt(2), self._model)
        return float(np.median(losses)) if busy.any() else 0.0
