"""Groups values by key in bounded memory, spilling sorted runs to disk.

Values are held as JSON text, or as plain ints, which print as their JSON. They keep the order in
which they came, and where a run ends depends on the data alone, so replicas agree to the byte.
"""

import heapq
import marshal
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter

Encoded = int | str
Chunk = list[Encoded]
Run = Iterator[tuple[str, Chunk]]

# What Python spends on an entry besides its characters, rounded up.
_KEY_BYTES, _INT_BYTES, _TEXT_BYTES = 240, 44, 68
_FAN_IN = 16
_first, _second = itemgetter(0), itemgetter(1)


class Sorter:
    def __init__(self, memory: int, folder: str) -> None:
        self._memory = memory
        self._folder = folder
        self._groups: dict[str, Chunk] = {}
        self._runs: list[str] = []
        self.spills = 0

    def add(self, pairs: Iterable[tuple[str, Encoded]]) -> None:
        groups, room = self._groups, self._memory
        for key, value in pairs:
            if (values := groups.get(key)) is None:
                values = groups[key] = []
                room -= _KEY_BYTES + len(key)
            values.append(value)
            room -= _TEXT_BYTES + len(value) if type(value) is str else _INT_BYTES
            if room < 0:
                self._runs.append(self._write(self._drain()))
                room = self._memory

    def groups(self) -> Iterator[tuple[str, Iterator[Chunk]]]:
        """Each key in order, with its values in chunks, since one key's may not fit in memory."""
        runs = self._runs
        if runs:
            runs.append(self._write(self._drain()))
        while len(runs) > _FAN_IN:
            batches = [runs[start : start + _FAN_IN] for start in range(0, len(runs), _FAN_IN)]
            runs = [self._write(_merge(batch)) for batch in batches]
        for key, chunks in groupby(_merge(runs) if runs else self._drain(), _first):
            yield key, map(_second, chunks)

    def _drain(self) -> Run:
        # A merge holds one chunk of each run, so together they must stay within the limit.
        budget = self._memory // (4 * _FAN_IN)
        for key in sorted(self._groups):
            values = self._groups.pop(key)
            if len(values) == 1:
                yield key, values
                continue
            widest = max((len(value) for value in values if type(value) is str), default=0)
            step = max(1, budget // (_TEXT_BYTES + widest + len(key)))
            for start in range(0, len(values), step):
                yield key, values[start : start + step]

    def _write(self, run: Run) -> str:
        self.spills += 1
        path = os.path.join(self._folder, f"spill_{self.spills}")
        with open(path, "wb") as file:
            for entry in run:
                data = marshal.dumps(entry)
                file.write(len(data).to_bytes(8) + data)
        return path


def _merge(paths: list[str]) -> Run:
    return heapq.merge(*map(_read, paths), key=_first)


def _read(path: str) -> Run:
    with open(path, "rb") as file:
        while size := file.read(8):
            yield marshal.loads(file.read(int.from_bytes(size)))
    os.remove(path)
