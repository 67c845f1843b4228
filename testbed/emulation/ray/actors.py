"""The Ray actor of a node, and the role that it plays for an application."""

import asyncio
import os
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from testbed.clusters import Behaviour
from testbed.emulation.clock import Clock
from testbed.emulation.control import taking_calls
from testbed.experiment import Experiment
from testbed.experiment.topology import Node

# Inside a container
DISK, EVENTS, LOG = "/var/lib/boinc", "/var/log/events.jsonl", "/var/log/node.log"
OVERRUNS = "/var/log/overruns"
CONTROL_SOCKET = "control.sock"  # on its disk


class NodeContext(NamedTuple):
    """What a node knows of its run."""

    experiment: Experiment
    node: Node
    address: str
    clock: Clock
    headroom: float


class Role:
    """A node's program. This one does nothing. The cluster can call its public coroutines."""

    async def start(self, context: NodeContext, stack: AsyncExitStack) -> None:
        """Get ready. What is put on the stack is closed when the work ends."""

    async def work(self) -> None:
        await asyncio.Future()

    async def behave(self, behaviour: Behaviour) -> None:
        """A role that cannot misbehave ignores this."""

    async def stop(self) -> None:
        self._working.cancel()

    async def play(self, context: NodeContext, behaviour: Behaviour) -> None:
        async with AsyncExitStack() as stack:
            await self.start(context, stack)
            await self.behave(behaviour)
            self._working = asyncio.create_task(self.work())
            async with taking_calls(self, Path(DISK, CONTROL_SOCKET)):
                await asyncio.wait([self._working])
        if not self._working.cancelled():
            self._working.result()


class NodeActor:
    """It has no coroutine methods, or Ray would give it an event loop of its own."""

    def pid(self) -> int:
        return os.getpid()

    def run(self, role: Role, context: NodeContext, behaviour: Behaviour) -> None:
        context.clock.run(role.play(context, behaviour))
