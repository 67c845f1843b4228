"""`testbed monitor`."""

from typing import Annotated

import typer

from testbed.cli.shared import exit_statuses


def monitor(
    port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="N", help="Prometheus's port on loopback.")
    ] = 9090,
    grafana_port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="N", help="Grafana's port on loopback.")
    ] = 3000,
) -> None:
    """Watch every run live, with Prometheus and Grafana."""
    with exit_statuses():
        from testbed.monitor import monitoring

        monitoring.monitor(port, grafana_port, lambda line: print(line, flush=True))
