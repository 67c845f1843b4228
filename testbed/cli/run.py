"""`testbed run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from testbed.cli.shared import (
    EXIT_STATUS,
    STARTED,
    ExperimentName,
    Overrides,
    Simulate,
    exit_statuses,
)


def run(
    experiment: ExperimentName,
    simulate: Simulate = False,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. [default: new, in runs/]")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Where to serve /metrics.")
    ] = None,
) -> None:
    """Run one experiment."""
    with exit_statuses():
        from testbed import running
        from testbed.cli.progress import Progress
        from testbed.cli.text import summary_text
        from testbed.experiment import load_experiment

        loaded = load_experiment(experiment, overrides or ())
        with Progress(loaded) as progress:
            folder, summary = running.run(
                loaded,
                simulate=simulate,
                out=out,
                metrics_port=metrics_port,
                observer=progress,
                origin=STARTED,
            )
        for error in summary["errors"]:
            print(error, file=sys.stderr)
        print(summary_text(loaded, summary, folder.path))
        raise typer.Exit(EXIT_STATUS[summary["status"]])
