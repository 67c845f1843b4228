"""A run's power figures, from its CPU counters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from testbed import power
from testbed.experiment import Experiment
from testbed.power import Array
from testbed.results.samples import Series


def meter(
    experiment: Experiment, series: Mapping[str, Series], start: float, end: float
) -> dict[str, Any]:
    """Time means from `start` to `end`, over all stacks together."""
    model, stacks = experiment.power, experiment.stacks
    nodes = {node.name: node for node in experiment.topology.clients}
    unstacked = list(nodes)[len(stacks) * model.stack_size :]

    def joules(names: Sequence[str]) -> Array:
        if end <= start:
            return np.zeros(3)
        edges = _window_edges([series[name].time for name in names], start, end, model.window)
        seconds = np.diff(edges)
        loads = [
            np.diff(np.interp(edges, series[name].time, series[name].cpu_seconds))
            / (seconds * experiment.capacity(nodes[name]))
            for name in names
        ]
        currents = power.current(loads, model)
        figures = power.server_power, power.stack_loss, power.conventional_loss
        return np.array([figure(currents, model) @ seconds for figure in figures])

    servers, stack_loss, conventional_loss = map(float, sum(map(joules, stacks), np.zeros(3)))
    seconds = end - start or 1
    return {
        "server_watts": servers / seconds,
        "stack_loss_watts": stack_loss / seconds,
        "conventional_loss_watts": conventional_loss / seconds,
        "energy_joules": servers + stack_loss,
        "window_seconds": model.window,
        "stacks": len(stacks),
        "unstacked_nodes": unstacked,
        "unstacked_energy_joules": float(sum(joules([name])[0] for name in unstacked)),
    }


def _window_edges(times: list[Array], start: float, end: float, window: float) -> Array:
    """The edges of equal windows, less those between which no counter changed its pace."""
    count = max(1, round((end - start) / window))
    positions = np.clip((np.concatenate(times) - start) / (end - start) * count, 0, count)
    kept = np.unique(np.concatenate([[0, count], np.floor(positions), np.ceil(positions)]))
    return np.asarray(start + kept / count * (end - start))
