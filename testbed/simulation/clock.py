"""An asyncio event loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context, ContextVar
from heapq import heappop, heappush
from itertools import count
from typing import Any

_STEPS_BETWEEN_TICKS = 256

_OWNER: ContextVar[str] = ContextVar("owner")


def owned_by(owner: str) -> Context:
    """The tasks and timers that are made in this context stand still while the owner is frozen."""
    context = Context()
    context.run(_OWNER.set, owner)
    return context


class Stalled(Exception):
    """Every task waits, and no timer is set."""


class VirtualLoop(asyncio.BaseEventLoop):
    """Timers that are due together fire in the order in which they were set.

    There is no I/O. `tick` is called now and then, for whatever must happen in real time.
    """

    _ready: deque[asyncio.Handle]
    _stopping: bool

    def __init__(self, tick: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._now = 0.0
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._serials, self._steps = count(), count(1)
        self._tick = tick
        self._frozen: dict[str | None, list[asyncio.Handle]] = {}  # what has fallen due, by owner
        self.set_task_factory(lambda loop, coro, **_: _OrderedTask(next(self._serials), coro, loop))

    def time(self) -> float:
        return self._now

    def freeze(self, owner: str) -> None:
        self._frozen.setdefault(owner, [])

    def thaw(self, *owners: str) -> None:
        """Without names, thaw all."""
        for owner in owners or list(self._frozen):
            self._ready.extend(self._frozen.pop(owner, ()))

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heappush(self._timers, (when, next(self._serials), timer))
        return timer

    def _run_once(self) -> None:
        ready = self._ready
        while not ready and not self._stopping:
            if not self._timers:
                raise Stalled
            when, _, timer = heappop(self._timers)
            if not timer.cancelled():
                self._now = max(self._now, when)
                ready.append(timer)
        for _ in range(len(ready)):
            if (handle := ready.popleft()).cancelled():
                continue
            if self._frozen and (owner := _owner_of(handle)) in self._frozen:
                self._frozen[owner].append(handle)
            else:
                handle._run()
        if not next(self._steps) % _STEPS_BETWEEN_TICKS:
            self._tick()


def _owner_of(handle: asyncio.Handle) -> str | None:
    context: Context = handle._context  # type: ignore[attr-defined]
    return context.get(_OWNER)


class _OrderedTask(asyncio.Task[Any]):
    """asyncio keeps tasks in sets. Hashed by address, their order would differ between runs."""

    def __init__(self, serial: int, coro: Any, loop: asyncio.AbstractEventLoop) -> None:
        self._serial = serial
        super().__init__(coro, loop=loop)

    def __hash__(self) -> int:
        return self._serial
