"""How a client gets a task's inputs: from itself, from mappers, or from the server."""

import asyncio
from collections.abc import Iterator
from functools import partial
from random import Random

from testbed.boinc.client.backoff import persistently
from testbed.boinc.client.hosting import Hosting
from testbed.boinc.client.sticky import StickyFiles
from testbed.boinc.messages import File, Input, Peer, Task
from testbed.boinc.world import ClientWorld, Refused, Unreachable
from testbed.events import Downloaded, DownloadFailed, FellBack
from testbed.experiment.boinc import Boinc
from testbed.experiment.topology import SERVER


class Fetch:
    """The downloads of one task."""

    def __init__(
        self,
        node: str,
        task: Task,
        settings: Boinc,
        hosting: Hosting,
        sticky: StickyFiles,
        world: ClientWorld,
        random: Random,
    ) -> None:
        self._node = node
        self._task = task
        self._settings = settings
        self._hosting, self._sticky = hosting, sticky
        self._world = world
        self._random = random
        self._peer_failures = 0
        self._silent: set[Peer] = set()
        self._missing: list[Input] = []

    async def program(self) -> None:
        await self._sticky.require(
            self._task.program, partial(self._from_server, self._task.program)
        )

    async def inputs(self) -> tuple[Input, ...]:
        """Gives those that could not be had, which happens only if the server has no copy."""
        # In an order of its own, or all reducers would crowd the same mappers at each moment.
        wanted = list(self._task.inputs)
        self._random.shuffle(wanted)
        lanes, queue = min(len(wanted), self._settings.parallel_downloads), iter(wanted)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(lanes - 1):
                    group.create_task(self._lane(queue))
                await self._lane(queue)
        except* Refused as refusals:
            raise refusals.exceptions[0] from None
        return tuple(self._missing)

    async def _lane(self, queue: Iterator[Input]) -> None:
        for wanted in queue:
            if wanted.sticky:
                arrived = await self._sticky.require(wanted.file, partial(self._get, wanted))
            else:
                arrived = await self._get(wanted)
            if not arrived:
                self._missing.append(wanted)

    async def _get(self, wanted: Input) -> bool:
        if own := self._hosting.find(self._task.job, wanted.file.md5):
            self._world.copy(own, wanted.file)
            self._downloaded(wanted.file, self._node, self._world.now())
            return True
        if await self._from_mappers(wanted):
            return True
        if wanted.on_server and wanted.holders:
            self._world.record(FellBack(self._node, wanted.file.name))
        return wanted.on_server and await self._from_server(wanted.file)

    async def _from_mappers(self, wanted: Input) -> bool:
        for peer in wanted.holders:
            if wanted.on_server and self._peer_failures >= self._settings.peer_failures:
                break
            # With no limit on failures, a silent peer must not cost a timeout for every file.
            if peer.name == self._node or (not wanted.on_server and peer in self._silent):
                continue
            try:
                await self._download(wanted.file, peer)
                return True
            except (Unreachable, Refused) as failure:
                self._peer_failures += 1
                if isinstance(failure, Unreachable):
                    self._silent.add(peer)
        return False

    async def _from_server(self, file: File) -> bool:
        await persistently(lambda: self._download(file, None), self._random)
        return True

    async def _download(self, file: File, peer: Peer | None) -> None:
        source, began = peer.name if peer else SERVER, self._world.now()
        try:
            if await self._world.download(file, self._task.job, peer) != file.md5:
                raise Refused(f"{file.name} came with the wrong hash")
        except (Unreachable, Refused) as error:
            self._world.record(
                DownloadFailed(self._node, self._task.name, file.name, source, str(error))
            )
            raise
        self._downloaded(file, source, began)

    def _downloaded(self, file: File, source: str, began: float) -> None:
        self._world.record(
            Downloaded(self._node, self._task.name, file.name, source, file.size, round(began, 6))
        )
