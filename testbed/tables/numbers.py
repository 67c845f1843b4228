"""Numbers as they are written in cells, with either decimal mark."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_DIGITS = r"[-+]?(?:\d{1,3}(?:[ '.,]\d{3})+(?:[.,]\d+)?|\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
QUANTITY = re.compile(
    rf"^({_DIGITS}) ?(°?[^\W\d_]+(?:/s)?|%|)$", re.MULTILINE
)  # and any unit after it


class Notation(NamedTuple):
    decimal_mark: str
    groups_thousands: bool  # with the other mark

    def parse(self, digits: str) -> float:
        """Raises ValueError if the number is not in this notation."""
        other = _other(self.decimal_mark)
        if other in digits and not (self.groups_thousands and _GROUPED[other].fullmatch(digits)):
            raise ValueError(digits)
        plain = digits.replace(other, "").replace(" ", "").replace("'", "")
        return float(plain.replace(",", "."))


def notation_of(texts: Sequence[str], separator: str) -> Notation:
    """Each text holds cells of one column, a line each. Most numbers tell, but 1,234 does not."""
    grouped = [m for m in ",." if any(m in t and _SURELY_GROUPED[m].search(t) for t in texts)]
    for text in texts:
        if found := _SURELY_DECIMAL.search(text):
            return Notation(found[1], _other(found[1]) in grouped)
    if grouped:
        return Notation(_other(grouped[0]), True)
    if separator != ";":
        return Notation(".", False)
    # Semicolons go with decimal commas. Points are decimal too, unless 950 stands beside 1.050.
    pointed = [text for text in texts if re.search(r"(?m)^\d+\.\d{3}\b(?!\.)", text)]
    decimal = pointed and not any(re.search(r"(?m)^\d{2,3}$", text) for text in pointed)
    return Notation("." if decimal else ",", False)


def _other(mark: str) -> str:
    return "." if mark == "," else ","


_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{_other(mark)}\d+)?") for mark in ",."
}
_SURELY_GROUPED = {
    mark: re.compile(
        rf"(?m)^[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{mark}\d{{3}}|\{_other(mark)}\d+)$"
    )
    for mark in ",."
}
_SURELY_DECIMAL = re.compile(
    r"(?m)^(?![-+]?[1-9]\d{0,2}[.,]\d{3}(?![\deE]))"
    r"[-+]?[\d ']*([.,])\d+([eE][-+]?\d+)? ?[^\W\d]*(?:/s)?$"
)
