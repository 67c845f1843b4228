"""What the header and the cells of a meter file say that each column measures."""

import re
from collections.abc import Iterable, Sequence
from string import digits
from typing import NamedTuple

from testbed.tables import Column

TIME, CURRENT, POWER, VOLTAGE, OTHER = "time", "current", "power", "voltage", "other"


class MeterUnit(NamedTuple):
    symbol: str
    quantity: str
    factor: float = 1  # to seconds, amperes, watts or volts


SECOND, AMPERE, WATT, VOLT = (
    MeterUnit("s", TIME),
    MeterUnit("A", CURRENT),
    MeterUnit("W", POWER),
    MeterUnit("V", VOLTAGE),
)
_PREFIXES = {"": ("", 1), "k": ("kilo", 1e3), "m": ("milli", 1e-3), "u": ("micro", 1e-6)}
_PREFIXES |= {"n": ("nano", 1e-9)}
_NAMES = {SECOND: "sec second", AMPERE: "amp ampere", WATT: "watt", VOLT: "volt"}


def _spellings() -> dict[str, MeterUnit]:
    units: dict[str, MeterUnit] = {}
    for base, names in _NAMES.items():
        for short, (long, factor) in _PREFIXES.items():
            unit = MeterUnit(short + base.symbol, base.quantity, factor)
            words = [
                p + name + s for p in (short, long) for name in names.split() for s in ("", "s")
            ]
            units |= dict.fromkeys([unit.symbol.lower(), *words], unit)
    for spelt, factor in ("min minute minutes", 60), ("h hr hour hours", 3600), ("days", 86_400):
        units |= dict.fromkeys(spelt.split(), MeterUnit(spelt.split()[0], TIME, factor))
    units |= {"millis": units["ms"], "micros": units["us"]}
    units |= {"adc": AMPERE, "madc": units["ma"], "arms": AMPERE, "vdc": VOLT, "vrms": VOLT}
    others = "Wh kWh mWh J kJ Ah mAh VA kVA var Hz % °C °F degC rpm"
    return units | {symbol.lower(): MeterUnit(symbol, OTHER) for symbol in others.split()}


_UNITS = _spellings()
_WORD = re.compile(r"°?[^\W\d_]+|%")
_QUANTITY_WORDS = {
    TIME: r"time|timestamp|datetime|date|elapsed|epoch|^t$|^ts$",
    OTHER: r"energy|temp|temperature|freq|frequency|humidity|pf|power factor|apparent|reactive",
    VOLTAGE: r"voltage|vbus|vin",
    POWER: r"power(?! edge)|pwr|wattage",  # a PowerEdge is a server
    CURRENT: r"current",
}


def unit_named(text: str) -> MeterUnit | None:
    return _UNITS.get(re.sub("[µμ]", "u", text.strip("()[] ").lower()))


def words_of(title: str) -> list[str]:
    """Also those of a title in camel case."""
    return _WORD.findall(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", title))


def quantity_named(title: str) -> str | None:
    words = " ".join(words_of(title)).lower()
    found = (q for q, names in _QUANTITY_WORDS.items() if re.search(rf"\b({names})\b", words))
    return next(found, None)


def units_in(text: str) -> list[MeterUnit]:
    """Those in brackets or after "in", and those that cannot be part of a name like us-east-1."""
    marked = re.findall(r"(?:[(\[]|\bin |(?i:units?)\W+)\s*(°?[^\W\d_]+|%)(?=\s*([)\],;]|$))", text)
    marked += re.findall(r"[(\[]([AWV])([ _])", text)  # as in `(W avg)`
    clear = [w for w in words_of(text) if re.fullmatch(r"[kmuμ][AWV]h?|.{4,}|(?i:amp)", w)]
    return [unit for word in [*(m[0] for m in marked), *clear] if (unit := unit_named(word))]


def header_unit(column: Column, header: Sequence[Sequence[str]]) -> MeterUnit | None:
    """From any row of the header: a row of units, `a (mA)`, or an ending as in `a_mA`."""
    for title, row in zip(column.titles, header, strict=True):
        if (unit := unit_named(title)) and _is_row_of_units(row):
            return unit
    if stated := [unit for title in column.titles for unit in units_in(title)]:
        return stated[0]
    if quantity_named(column.title) == TIME:
        found = (unit_named(word) for word in words_of(column.title))
        if unit := next((each for each in found if each and each.quantity == TIME), None):
            return unit
    endings = (_ending(title, row) for title, row in zip(column.titles, header, strict=True))
    return next(filter(None, endings), None)


def cell_unit(column: Column) -> MeterUnit | None:
    """That of the first cell with one. A stray cell does not make a node something else."""
    units = [unit for unit in map(unit_named, column.units()) if unit]
    if units and (units[0].quantity in (CURRENT, POWER) or next(iter(column))[-1:] not in digits):
        return units[0]
    return None


def _is_row_of_units(row: Sequence[str]) -> bool:
    """Nodes may well be called a, s or w, but not most of them."""
    return 2 * sum(bool(unit_named(cell)) for cell in row) > sum(map(bool, row))


def _ending(title: str, row: Sequence[str]) -> MeterUnit | None:
    last = "".join(words_of(title)[-1:])
    stem = title.removesuffix(last)
    if stem == title or not (unit := unit_named(last)):
        return None
    if not stem:
        return unit if unit.quantity == TIME and title == row[0] else None
    if stem.endswith("-") and last.islower() and not quantity_named(title):  # as in web-us
        return None
    # The A of `Rack A` is no unit if there is a `Rack B`.
    endings = (other[-1] for other in row if other and other[:-1] == stem)
    return None if len(last) == 1 and not all(map(unit_named, endings)) else unit


def units_remarked(remarks: Iterable[str]) -> set[MeterUnit]:
    """Those in a title or a comment, such as "all currents in mA", but not "a 750 watt supply"."""
    return {
        unit
        for text in remarks
        for unit in units_in(re.sub(r"\b\d+ ?[^\W\d]+", "", text))
        if unit.quantity != TIME or re.search(r"(?i)\btime", text)
    }
