"""What `testbed power` prints for a meter file."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from testbed.cli.text import power_rows, table
from testbed.power.meter_channels import Channel
from testbed.power.meter_files import Measurement, power_of_readings
from testbed.power.meter_units import TIME, VOLTAGE, unit_named
from testbed.tables.timestamps import has_timestamps
from testbed.words import count, listed, seconds

_LONG_GAP = 10  # times the usual step
_ASSUMED = " (assumed)"


def print_meter_file(
    path: Path, overrides: Sequence[str], columns: Sequence[str], as_json: bool
) -> None:
    measured = power_of_readings(path, overrides, columns)
    read = sorted([*_column_rows(measured.channels), *_reading_rows(measured)], key=_place)
    if any(text.endswith(_ASSUMED) for _, text in read):
        read.append(("note", "--column TITLE=UNIT corrects a unit that was assumed"))
    if as_json:
        print(table(read), file=sys.stderr)
        print(json.dumps(measured.figures, indent=2))
    else:
        print(table(read + power_rows(measured.model, measured.figures, "measured")))


def _place(row: tuple[str, str]) -> int:
    return ["time", "nodes", "voltage", "left out", "readings", "longest gap"].index(row[0])


def _column_rows(channels: Sequence[Channel]) -> Iterator[tuple[str, str]]:
    names: dict[tuple[str, str], list[str]] = {}
    for channel in channels:
        names.setdefault(_taken_as(channel), []).append(channel.name)
    for (label, how), group in names.items():
        yield label, f"{listed([repr(name) for name in group], most=12)}: {how}"


def _taken_as(channel: Channel) -> tuple[str, str]:
    if channel.left_out:
        return "left out", channel.left_out
    if has_timestamps(channel.column):
        return "time", "timestamps"
    in_cells = {unit.symbol for unit in map(unit_named, channel.column.units()) if unit}
    how = f"in {listed(sorted(in_cells or {channel.unit_taken.symbol}))}"
    label = channel.quantity if channel.quantity in (TIME, VOLTAGE) else "nodes"
    return label, how if channel.unit else how + _ASSUMED


def _reading_rows(measured: Measurement) -> Iterator[tuple[str, str]]:
    source, steps = measured.channels[0].table, np.diff(measured.seconds)
    if source.skipped:
        lines = [f"line {line} ({text[:30]!r})" for line, text in source.skipped.items()]
        yield "left out", listed(lines, most=4)
    yield "readings", f"{len(source):,} over {seconds(measured.seconds[-1])}"
    if repeated := int((steps == 0).sum()):
        yield "left out", f"{count(repeated, 'reading')} with the same time as the next"
    if steps.max() > _LONG_GAP * np.median(steps[steps > 0]):
        line = source.lines[steps.argmax()]
        yield "longest gap", f"the reading on line {line} is held for {seconds(steps.max())}"
