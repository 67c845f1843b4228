"""The files that a client fetches once and keeps: programs, and inputs that tasks share."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

from testbed.boinc.messages import File
from testbed.boinc.world import ClientWorld


class StickyFiles:
    def __init__(self, world: ClientWorld) -> None:
        self._world = world
        self._fetching: defaultdict[File, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def require(self, file: File, fetch: Callable[[], Awaitable[bool]]) -> bool:
        """`fetch` gives whether the file could be had, and so does this."""
        kept = self._world.saved.sticky
        async with self._fetching[file]:
            if file not in kept and await fetch():
                kept.add(file)
                self._world.save()
        return file in kept
