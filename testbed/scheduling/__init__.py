"""Policies: which task goes to which node, and when."""

from math import log

from testbed.experiment import Experiment
from testbed.scheduling.adaptive import Adaptive
from testbed.scheduling.balanced import Balanced
from testbed.scheduling.fifo import Fifo
from testbed.scheduling.greenmap import GreenMap
from testbed.scheduling.policy import Policy
from testbed.scheduling.scaling import Scaled


def make_policy(experiment: Experiment, arrival_rate: float) -> Policy:
    settings, replicas = experiment.scheduler, experiment.boinc.replicas
    policy: Policy = Fifo()
    if settings.name == "greenmap":
        # The paper's threshold: a Poisson stream brings another job within it 9 times in 10.
        usual = log(10) / arrival_rate if arrival_rate else 0.0
        policy = GreenMap(usual if settings.timer is None else settings.timer)
    elif settings.name == "balanced":
        policy = Balanced(experiment.power.stack_size, replicas.map)
    elif settings.name == "adaptive":
        policy = Adaptive()
    return Scaled(policy, settings.scaling) if settings.scaling else policy
