"""CPU time that went into results that were never used."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from testbed.results.samples import Series
from testbed.results.tally import Computation, Tally


def wasted_cpu_seconds(tally: Tally, series: Mapping[str, Series]) -> float:
    """A node's counter is shared evenly among the tasks that ran on it at each moment."""
    by_node: defaultdict[str, list[Computation]] = defaultdict(list)
    for computation in tally.computations:
        by_node[computation.node].append(computation)
    total = 0.0
    for node, computations in by_node.items():
        wasted = np.array([not tally.was_used(each) for each in computations])
        if not wasted.any():
            continue
        spans = np.array([(each.began, each.ended or tally.time) for each in computations])
        edges = np.unique(spans)
        used = np.diff(np.interp(edges, series[node].time, series[node].cpu_seconds))
        share = _running(spans[wasted], edges) / np.maximum(1, _running(spans, edges))
        total += float(used @ share)
    return total


def _running(spans: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of the spans cover the time after each edge but the last."""
    begun, ended = (np.searchsorted(np.sort(times), edges[:-1], "right") for times in spans.T)
    return np.asarray(begun - ended)
