"""BOINC-MR as an application: the server on one node, and a client on each of the others."""

from abc import abstractmethod

from testbed.application import Application
from testbed.boinc.plans import JobPlan
from testbed.clusters import Cluster
from testbed.experiment.topology import SERVER


class BoincApplication(Application):
    """Each world says how the server is reached."""

    def __init__(self, cluster: Cluster) -> None:
        self._is_running = cluster.is_running

    @abstractmethod
    async def submit(self, plan: JobPlan) -> None:
        """Add a job while others run."""

    async def why_stuck(self, gone: set[str]) -> str | None:
        if SERVER in gone:
            return "the server is stopped for good. Give its fault a `for`."
        return await self._ask_why_stuck(gone) if self._is_running(SERVER) else None

    @abstractmethod
    async def _ask_why_stuck(self, gone: set[str]) -> str | None: ...
