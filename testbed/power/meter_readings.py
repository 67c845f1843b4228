"""A meter file's columns as seconds and amperes, with the doubts that only their values raise."""

import re
from collections.abc import Sequence

import numpy as np

from testbed.errors import BadInput
from testbed.experiment.power import Power
from testbed.power.meter_channels import SKIP, Channel, in_use, nodes_of
from testbed.power.meter_units import (
    CURRENT,
    POWER,
    SECOND,
    TIME,
    VOLTAGE,
    unit_named,
    units_remarked,
    words_of,
)
from testbed.samples import Array
from testbed.tables.timestamps import AmbiguousTime, elapsed, has_timestamps

_EPOCHS = {"ns": 1e18, "us": 1e15, "ms": 1e12, "s": 1e9}  # September 2001, counted from 1970
_SPREADSHEET_DAYS = 36_526, 73_051  # the years 2000 and 2100
_MOST_AMPERES = 500  # no node draws more, so such a number is in another unit
_USUAL_AMPERES = 20  # above this, a title such as P1 more likely means a power
_VOLTAGE_TOLERANCE = 0.1
_TOTAL_TOLERANCE = 0.01


def seconds_of(channels: Sequence[Channel]) -> Array:
    """Since the first reading."""
    times = sorted(in_use(channels, TIME), key=lambda each: ":" in next(iter(each.column)))
    time, table = times[0], times[0].table
    if has_timestamps(time.column):
        choice = next((each.choice for each in times if each.choice), "")
        try:
            seconds = elapsed(table, [each.column for each in times], choice)
        except AmbiguousTime as doubt:
            raise BadInput(f"{doubt} Add {time.flags(*doubt.choices)}.") from None
    else:
        seconds = _counted_seconds(time)
    if (backwards := np.diff(seconds) < 0).any():
        raise table.fault(backwards.argmax() + 1, "time runs backwards. Sort the rows.")
    if not seconds[-1]:
        raise table.fault(-1, "no time has passed since the first reading.")
    return seconds


def _counted_seconds(time: Channel) -> Array:
    counts = time.values()
    if time.unit:
        return np.asarray(counts - counts[0])
    for symbol, size in _EPOCHS.items():
        if size <= counts[0] < 5 * size and (unit := unit_named(symbol)):
            time.unit = unit._replace(symbol=f"{symbol} since 1970")
            return np.asarray((counts - counts[0]) * unit.factor)
    step = 1000 * float(np.median(np.diff(counts)))
    # Seconds since midnight have the same size as days, but their steps are whole milliseconds.
    like_days = "date" in time.name.lower() or abs(step - round(step)) > 1e-3
    if like_days and _SPREADSHEET_DAYS[0] <= counts[0] <= counts[-1] < _SPREADSHEET_DAYS[1]:
        raise time.doubt("could be a spreadsheet's days, or seconds", "days", "s")
    if re.search(r"(?i)[(\[](?!utc|unix|epoch)", time.name):
        raise time.doubt("may state a unit that is not known", "s", "ms")
    for unit in sorted(units_remarked(time.table.skipped.values()) - {SECOND}):
        if unit.quantity == TIME:
            raise time.doubt(f"has no unit, and the file speaks of {unit.symbol}", unit.symbol, "s")
    return np.asarray(counts - counts[0])


def currents_of(channels: Sequence[Channel], model: Power) -> Array:
    """A row for each node: the current that gives its power at the model's voltage."""
    nodes = nodes_of(channels)
    currents = np.empty((len(nodes), len(channels[0].table)))
    rows = dict(zip(nodes, currents, strict=True))
    for node, row in rows.items():
        row[:] = node.values()
        _require_plausible(node, row)
    _require_no_total(rows, model)
    for node in in_use(nodes, POWER):
        rows[node] /= model.voltage
    for voltage, across in _voltages(channels):
        share = _volts(voltage, model) / model.voltage
        for node in across:
            rows[node] *= share
    return currents


def _require_plausible(node: Channel, values: Array) -> None:
    if (negative := values < 0).any():
        problem = f"the {node.quantity} of {node.name} is negative. Check the probe's direction."
        raise node.table.fault(negative.argmax(), problem)
    if node.is_named or (node.unit and not node.choice):
        return
    steps = np.diff(values)
    counts = len(values) > 2 and values[0] <= 1 and (steps == steps[0]).all()
    if (steps > 0).all() and (counts or len(values) >= 10):
        raise node.doubt("only rises, like a row number or a counter", SKIP, node.unit_taken.symbol)
    if node.unit or node.quantity != CURRENT:
        return
    like_power = bool({"P", "W"} & {*words_of(node.name.upper())})
    if (usual := np.median(values)) > (_USUAL_AMPERES if like_power else _MOST_AMPERES):
        raise BadInput(
            f"{node.table.path}: {node.name!r} has no unit, and {usual:g} is much for amperes. "
            f"Give the nodes' unit, like --column '*={'W' if like_power else 'mA'}', or add "
            f"{node.flags(SKIP)}."
        )


def _require_no_total(readings: dict[Channel, Array], model: Power) -> None:
    if len(readings) < 3:
        return
    half = sum(readings.values()) / 2
    for node, values in readings.items():
        # In one steady stack, a node may draw as much as the others by chance.
        by_chance = len(readings) == model.stack_size and np.ptp(values) == 0
        is_sum = values.any() and np.allclose(values, half, rtol=_TOTAL_TOLERANCE / 2)
        if is_sum and not by_chance and not node.is_named:
            raise node.doubt("equals the sum of the other nodes", SKIP, node.unit_taken.symbol)


def _voltages(channels: Sequence[Channel]) -> list[tuple[Channel, list[Channel]]]:
    """Each voltage, with the currents that it multiplies."""
    nodes, voltages = in_use(channels, CURRENT), in_use(channels, VOLTAGE)
    if not nodes or not voltages:
        for voltage in voltages:
            voltage.left_out = "not needed with watts"
        return []
    if len(voltages) == 1:
        return [(voltages[0], nodes)]
    if len(voltages) != len(nodes):
        problem = f"is one of {len(voltages)} voltages for {len(nodes)} currents"
        raise voltages[-1].doubt(problem, SKIP)
    return [(voltage, [node]) for voltage, node in zip(voltages, nodes, strict=True)]


def _volts(voltage: Channel, model: Power) -> Array:
    """One far from the model's may be that of the whole stack, or of the mains."""
    volts = voltage.values()
    if (negative := volts < 0).any():
        raise voltage.table.fault(negative.argmax(), f"{voltage.name} is negative. Correct it.")
    if abs((usual := float(np.median(volts))) / model.voltage - 1) > _VOLTAGE_TOLERANCE:
        raise BadInput(
            f"{voltage.table.path}: {voltage.name!r} is about {usual:.3g} V, but `power.voltage` "
            f"is {model.voltage:g} V. If it is the voltage across a node, add "
            f"--set power.voltage={usual:.3g}V. Otherwise add {voltage.flags(SKIP)}."
        )
    return volts
