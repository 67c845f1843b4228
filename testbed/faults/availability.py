"""The outages that a node's intervals online leave, and `churn` as a source of such intervals."""

from collections.abc import Iterable, Iterator
from itertools import chain
from math import exp, gamma, inf
from random import Random

from testbed.experiment.availability import Interval
from testbed.experiment.faults import Churn


def churn(fault: Churn, random: Random, start: float) -> Iterator[Interval]:
    """They do not depend on the run, so one seed gives every policy the same outages."""

    def draw(mean: float) -> float:
        return random.weibullvariate(*_weibull(fault, mean))

    while True:
        yield Interval(start, end := start + draw(fault.uptime))
        start = end + draw(fault.downtime)


def chance_to_stay_up(fault: Churn, seconds: float) -> float:
    scale, shape = _weibull(fault, fault.uptime)
    return exp(-((seconds / scale) ** shape))


def _weibull(fault: Churn, mean: float) -> tuple[float, float]:
    """The scale and the shape."""
    shape = fault.shape or 1.0  # which makes it exponential
    return mean / gamma(1 + 1 / shape), shape


def outages(availability: Iterable[Interval], within: Interval) -> Iterator[Interval]:
    """The parts of `within` in which the node is offline. The intervals are in order."""
    offline_since = within.start
    for online in chain(availability, [Interval(inf, inf)]):
        if offline_since >= within.end:
            return
        if online.start > offline_since:
            yield Interval(offline_since, min(online.start, within.end))
        offline_since = max(offline_since, online.end)
