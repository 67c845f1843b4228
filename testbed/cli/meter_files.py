"""What `testbed power` prints for a meter file."""

import json
from collections.abc import Iterable
from pathlib import Path

from testbed.cli.text import power_rows, table
from testbed.power.meter_files import power_of_readings


def print_meter_file(path: Path, overrides: Iterable[str], as_json: bool) -> None:
    model, figures = power_of_readings(path, overrides)
    rows = power_rows(model, figures, "measured")
    print(json.dumps(figures, indent=2) if as_json else table(rows))
