"""Policies: which task goes to which node, and when."""

from testbed.experiment import Experiment
from testbed.scheduling.fifo import Fifo
from testbed.scheduling.policy import Policy


def make_policy(experiment: Experiment) -> Policy:
    return Fifo()
