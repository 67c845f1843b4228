"""The commands that look after the machine."""

import typer

from testbed.cli.shared import (
    ERROR_STATUS,
    exit_statuses,
)
from testbed.errors import CannotEmulate


def doctor() -> None:
    """Say what this machine can emulate, and how to mend the rest."""
    from testbed.emulation.machine import examine

    findings = list(examine(imports=True))
    for subject, state, mend in findings:
        print(f"{'FAIL' if mend else 'ok':<5} {subject:<9} {state}{f'. {mend}' if mend else ''}")
    if any(finding.mend for finding in findings):
        print("This machine cannot emulate yet. `testbed run --simulate` needs none of this.")
        raise typer.Exit(ERROR_STATUS[CannotEmulate])
    print("This machine can emulate.")


def clean() -> None:
    """Remove what dead runs left behind. Live runs are not touched."""
    with exit_statuses():
        from testbed.emulation.machine import require_emulation

        require_emulation()
        from testbed.emulation import workspace

        removed = workspace.clean()
        print(f"Removed dead runs: {', '.join(removed)}." if removed else "Nothing to remove.")
