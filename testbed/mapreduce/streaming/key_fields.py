"""Hadoop's key-field comparator and partitioner. All text here has one character for each byte."""

import re
from collections.abc import Sequence
from functools import lru_cache

# As `experiment.hadoop_options.key_specs` gives them. Tasks do not import that slow package.
KeySpec = tuple[int, int, int, int, bool, bool]

_NUMBER = re.compile(r"(-?)0*([0-9]*)(?:\.([0-9]*))?")
_MIRROR = {byte: 255 - byte for byte in range(256)}


def selected(key: str, separator: str, specs: Sequence[KeySpec]) -> list[str | None]:
    """The stretch of the key that each spec names, or None if the key ends before it."""
    fields, gap = key.split(separator), len(separator)
    starts = [0]
    for field in fields:
        starts.append(starts[-1] + len(field) + gap)
    stretches: list[str | None] = []
    for first, start, last, end, _, _ in specs:
        begin = starts[first - 1] + start - 1 if first <= len(fields) else len(key)
        stop = (
            starts[last - 1] + (end or len(fields[last - 1])) if 0 < last <= len(fields) else None
        )
        stretches.append(key[begin:stop] if begin < len(key) else None)
    return stretches


def sort_key(key: str, separator: str, specs: Sequence[KeySpec]) -> str:
    """Text whose plain order is the comparator's order of the keys.

    No stretch's code is the start of another's, so codes can be joined, and mirrored to reverse.
    """
    codes = []
    for stretch, spec in zip(selected(key, separator, specs), specs, strict=True):
        if stretch is None:
            code = "\0"
        elif spec[4]:
            code = _of_number(stretch)
        else:
            code = "\1" + stretch.replace("\0", "\0\1") + "\0\0"
        codes.append(code.translate(_MIRROR) if spec[5] else code)
    return "".join(codes)


def _of_number(text: str) -> str:
    """Hadoop reads a minus, digits and a fraction, and stops at anything else. Nothing is 0."""
    sign, whole, fraction = _NUMBER.match(text).groups("")  # type: ignore[union-attr]
    size = f"{len(whole):09}{whole}{fraction.rstrip('0')}\0"
    negative = sign and (whole or fraction.strip("0"))
    return "\1" + size.translate(_MIRROR) if negative else "\2" + size


@lru_cache(maxsize=1024)
def java_hash(text: str, start: int) -> int:
    """Hadoop's own, since some jobs choose their keys so as to land in certain parts."""
    for byte in memoryview(text.encode("latin-1")).cast("b"):
        start = (31 * start + byte) & 0x7FFFFFFF
    return start
