"""What the commands have in common: arguments, and how they end."""

import io
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

from testbed.errors import BadInput, CannotEmulate, JobCrashed

STARTED = time.monotonic()
EXIT_STATUS = {"succeeded": 0, "failed": 1, "interrupted": 130}
ERROR_STATUS = {JobCrashed: 1, BadInput: 2, CannotEmulate: 3}

ExperimentName = Annotated[
    str, typer.Argument(metavar="EXPERIMENT", help="A YAML file, or a bundled name such as demo.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, like boinc.quorum=1."),
]
Simulate = Annotated[
    bool, typer.Option("--simulate", help="Use virtual time: no root, Docker or waiting.")
]


@contextmanager
def exit_statuses() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a user's names may not fit the locale
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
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
    except (JobCrashed, BadInput, CannotEmulate) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(ERROR_STATUS[type(error)]) from None
    except PermissionError as error:
        print(f"error: {error.filename}: {error.strerror}. Use another path.", file=sys.stderr)
        raise typer.Exit(ERROR_STATUS[BadInput]) from None
    except KeyboardInterrupt:
        raise typer.Exit(EXIT_STATUS["interrupted"]) from None
