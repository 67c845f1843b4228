"""Arguments in, text out. Each command imports what it needs, so that `--help` is instant."""

import json
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from testbed.errors import BadInput, CannotEmulate, JobFailed

_STARTED = time.monotonic()
EXIT_STATUS = {"succeeded": 0, "failed": 1, "interrupted": 130}
ERROR_STATUS = {JobFailed: 1, BadInput: 2, CannotEmulate: 3}

app = typer.Typer(
    help="An emulated cluster for MapReduce, volunteer computing and data-centre power.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ExperimentName = Annotated[
    str, typer.Argument(metavar="EXPERIMENT", help="A YAML file, or a bundled name such as demo.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, like boinc.quorum=1."),
]


@app.command()
def run(
    experiment: ExperimentName,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="Use virtual time: no root, Docker or waiting.")
    ] = False,
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder. [default: new, in runs/]")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Where to serve /metrics.")
    ] = None,
) -> None:
    """Run one experiment."""
    with _exit_statuses():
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
                origin=_STARTED,
            )
        for error in summary["errors"]:
            print(error, file=sys.stderr)
        print(summary_text(loaded, summary, folder.path))
        raise typer.Exit(EXIT_STATUS[summary["status"]])


@app.command()
def check(experiment: ExperimentName, overrides: Overrides = None) -> None:
    """Validate an experiment. Print it in full, with what it needs of the machine."""
    with _exit_statuses():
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


@app.command()
def power(
    source: Annotated[
        Path, typer.Argument(metavar="RUN|CSV", help="A run folder, or seconds and amperes.")
    ],
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Work out losses again, from a stored run or from a real meter's readings."""
    with _exit_statuses():
        from testbed.cli.text import power_rows, table
        from testbed.results.folder import RunFolder
        from testbed.results.readings import power_of_readings, power_of_run

        if source.is_dir():
            (model, figures), kind = power_of_run(RunFolder(source), overrides or ()), "modelled"
        else:
            (model, figures), kind = power_of_readings(source, overrides or ()), "measured"
        print(json.dumps(figures, indent=2) if as_json else table(power_rows(model, figures, kind)))


@app.command()
def doctor() -> None:
    """Say what this machine can emulate, and how to mend the rest."""
    from testbed.emulation.machine import examine

    findings = list(examine())
    for subject, state, mend in findings:
        print(f"{'FAIL' if mend else 'ok':<5} {subject:<9} {state}{f'. {mend}' if mend else ''}")
    if any(finding.mend for finding in findings):
        print("This machine cannot emulate yet. `testbed run --simulate` needs none of this.")
        raise typer.Exit(ERROR_STATUS[CannotEmulate])
    print("This machine can emulate.")


@app.command()
def clean() -> None:
    """Remove what dead runs left behind. Live runs are not touched."""
    with _exit_statuses():
        from testbed.emulation.machine import require_emulation

        require_emulation()
        from testbed.emulation import workspace

        removed = workspace.clean()
        print(f"Removed dead runs: {', '.join(removed)}." if removed else "Nothing to remove.")


@contextmanager
def _exit_statuses() -> Iterator[None]:
    endings = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]

    def interrupt_once(*_: object) -> NoReturn:
        for ending in endings:  # a second Ctrl-C must not cut the clean-up short
            signal.signal(ending, signal.SIG_IGN)
        raise KeyboardInterrupt

    for ending in endings:
        if ending == signal.SIGINT or signal.getsignal(ending) != signal.SIG_IGN:  # as by nohup
            signal.signal(ending, interrupt_once)
    try:
        yield
    except (JobFailed, BadInput, CannotEmulate) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(ERROR_STATUS[type(error)]) from None
    except KeyboardInterrupt:
        raise typer.Exit(EXIT_STATUS["interrupted"]) from None
