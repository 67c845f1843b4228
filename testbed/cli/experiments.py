"""The commands that help to write an experiment."""

from pathlib import Path

from testbed.cli.shared import (
    ExperimentName,
    Overrides,
    exit_statuses,
)


def check(experiment: ExperimentName, overrides: Overrides = None) -> None:
    """Validate an experiment. Print it in full, with what it needs of the machine."""
    with exit_statuses():
        from tempfile import TemporaryDirectory

        from testbed.cli.text import cost_lines, needs_text
        from testbed.experiment import dump_experiment, load_experiment
        from testbed.staging import stage

        loaded = load_experiment(experiment, overrides or ())
        with TemporaryDirectory() as folder:
            staged = stage(loaded, Path(folder), with_filler=False)
            print(dump_experiment(loaded), needs_text(loaded, staged), sep="\n")
            for line in cost_lines(staged, Path(folder)):
                print(line)
