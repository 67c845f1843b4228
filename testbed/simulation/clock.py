"""An asyncio event loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
import selectors
from collections.abc import Callable
from itertools import count
from typing import Any

_STEPS_BETWEEN_TICKS = 256


class Stalled(Exception):
    """Every task waits, and no timer is set."""


class VirtualLoop(asyncio.SelectorEventLoop):
    """`tick` is called now and then, in real time."""

    def __init__(self, tick: Callable[[], None] = lambda: None) -> None:
        self._virtual = _Jumper(tick)
        super().__init__(self._virtual)
        self._clock_resolution = 1e-7  # or the system's would decide which timers coincide
        serials = count()
        self.set_task_factory(lambda loop, coro, **options: _Task(next(serials), coro, loop))

    def time(self) -> float:
        return self._virtual.now


class _Jumper(selectors.SelectSelector):
    def __init__(self, tick: Callable[[], None]) -> None:
        super().__init__()
        self.now = 0.0
        self._tick = tick
        self._steps = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise Stalled
        self.now += timeout
        self._steps += 1
        if not self._steps % _STEPS_BETWEEN_TICKS:
            self._tick()
        return []


class _Task(asyncio.Task[Any]):
    """asyncio keeps tasks in sets. Hashed by address, their order would differ between runs."""

    def __init__(self, serial: int, coro: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._serial = serial
        super().__init__(coro, loop=loop)

    def __hash__(self) -> int:
        return self._serial
