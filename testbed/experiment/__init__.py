"""The experiment file as frozen, typed values."""

from testbed.experiment.loading import dump_experiment, load_experiment
from testbed.experiment.schema import Experiment

__all__ = ["Experiment", "dump_experiment", "load_experiment"]
