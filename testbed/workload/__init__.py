"""From a workload to the server's job plans, with programs and input on the server's disk."""

from testbed.workload.plan import Staged, stage
from testbed.workload.real_jobs import RealJob

__all__ = ["RealJob", "Staged", "stage"]
